package quant

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/jsonfile"
)

// awq stores codes [inputs, outputs], with eight outputs in one word.
type awq struct {
	scheme
	// skipped has parts of the names of modules that stay floats.
	skipped []string
	// activation is the module that divides the MLP's activations, in a family that has one.
	activation string
}

// scaledActivations are for families with no gate in the MLP, into which AWQ could fold its scales.
var scaledActivations = map[string]string{
	"bloom": "gelu_impl", "falcon": "act", "RefinedWeb": "act", "RefinedWebModel": "act", "gpt_neox": "act", "gptj": "act", "mpt": "act",
}

func parseAWQ(section []byte, modelType string) (method, error) {
	file := struct {
		Bits    int      `json:"bits"`
		Group   int      `json:"group_size"`
		Version string   `json:"version"`
		Format  string   `json:"format"`
		Backend string   `json:"backend"`
		Skipped []string `json:"modules_to_not_convert"`
	}{Bits: 4, Group: 128}
	if err := jsonfile.Unmarshal(section, &file); err != nil {
		return nil, err
	}
	switch version := cmp.Or(file.Version, file.Format, "gemm"); {
	case !strings.EqualFold(version, "gemm"):
		return nil, refuse("version", version, "gemm")
	case file.Backend == "llm-awq":
		return nil, refuse("backend", file.Backend, "autoawq")
	case file.Bits != 4:
		return nil, refuse("bits", file.Bits, "4")
	}
	s, err := newScheme("bits", file.Bits, file.Group)
	return &awq{s, file.Skipped, scaledActivations[modelType]}, err
}

func (a *awq) expect(module Module) (scheme, bool) {
	s := a.scheme
	s.rescaled = module.AfterActivation && a.activation != ""
	return s, inBlock(module) && !slices.ContainsFunc(a.skipped, func(part string) bool { return strings.Contains(module.Name, part) })
}

// interleaved places the even outputs in the low half of a word and the odd ones in the high half.
func interleaved(word func(int) int) func(int) int {
	return func(i int) int { return word(i/8) + i%2*16 + i%8/2*4 }
}

func (a *awq) open(module Module, r *reader) *Matrix {
	if !r.has("qweight") {
		return nil
	}
	m := newMatrix(module, a.scheme)
	codes := r.take("qweight", wordTypes, m.Width, m.words(m.Height))
	zeros := r.take("qzeros", wordTypes, m.groups(), m.words(m.Height))
	m.codes = field{data: codes.Data, row: interleaved(apart(codes, 1)), column: apart(codes, 0)}
	m.zeros = field{data: zeros.Data, row: interleaved(apart(zeros, 1)), column: apart(zeros, 0)}
	m.scales = transposed(r.take("scales", floatTypes, m.groups(), m.Height))

	divisors := strings.TrimSuffix(module.Name, path.Ext(module.Name)) + "." + a.activation + ".scales"
	if _, ok := r.find(divisors); ok && module.AfterActivation {
		m.divisors, m.rescaled = new(r.takeNamed(divisors, floatTypes, m.Width)), true
	}
	return m
}
