package quant

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/jsonfile"
)

// gptq stores codes [inputs, outputs], with neighbouring inputs in one word.
type gptq struct {
	scheme
	// firstVersion stores each zero point less one.
	firstVersion bool
	head         bool
	// only, if set, has the endings of the names of the quantized modules.
	only      []string
	overrides []override
}

// An override is an entry of GPTQModel's "dynamic". The first that matches counts.
type override struct {
	matches func(name string) bool
	scheme
	skip bool
}

type gptqGrid struct {
	Bits    int  `json:"bits"`
	Group   int  `json:"group_size"`
	DescAct bool `json:"desc_act"`
}

func (g gptqGrid) scheme() (scheme, error) {
	s, err := newScheme("bits", g.Bits, g.Group)
	s.reordered = g.DescAct && s.group > 0
	return s, err
}

func parseGPTQ(section []byte) (method, error) {
	file := struct {
		gptqGrid
		Format    string          `json:"format"`
		OldFormat string          `json:"checkpoint_format"`
		Marlin    bool            `json:"is_marlin_format"`
		PackDType string          `json:"pack_dtype"`
		Head      bool            `json:"lm_head"`
		Only      [][]string      `json:"modules_in_block_to_quantize"`
		Dynamic   json.RawMessage `json:"dynamic"`
		Adapter   map[string]any  `json:"adapter"`
		Rotation  string          `json:"rotation"`
	}{gptqGrid: gptqGrid{Group: 128}}
	if err := jsonfile.Unmarshal(section, &file); err != nil {
		return nil, err
	}
	format := strings.ToLower(cmp.Or(file.OldFormat, file.Format, "gptq"))
	switch {
	case format != "gptq" && format != "gptq_v2":
		return nil, refuse("checkpoint_format", format, "gptq or gptq_v2")
	case file.Marlin:
		return nil, refuse("is_marlin_format", true, "false")
	case file.PackDType != "" && strings.TrimPrefix(file.PackDType, "torch.") != "int32":
		return nil, refuse("pack_dtype", file.PackDType, "int32")
	case len(file.Adapter) > 0:
		return nil, refuse("adapter", "set", "none")
	case file.Rotation != "":
		return nil, refuse("rotation", file.Rotation, "none")
	}
	g := &gptq{firstVersion: format == "gptq", head: file.Head, only: slices.Concat(file.Only...)}
	var err error
	if g.scheme, err = file.scheme(); err != nil {
		return nil, err
	}
	if g.overrides, err = parseOverrides(file.Dynamic, file.gptqGrid); err != nil {
		return nil, fmt.Errorf("dynamic: %w", err)
	}
	return g, nil
}

func parseOverrides(object []byte, base gptqGrid) (overrides []override, err error) {
	if object == nil || string(object) == "null" {
		return nil, nil
	}
	err = jsonfile.EachMember(object, func(key string, value json.RawMessage) (err error) {
		key, skip := strings.CutPrefix(key, "-:")
		grid, o := base, override{skip: skip}
		if err := jsonfile.Unmarshal(value, &grid); err != nil && !skip {
			return err
		}
		if o.matches, err = pattern(strings.TrimPrefix(key, "+:")); err != nil {
			return err
		}
		o.scheme, err = grid.scheme()
		overrides = append(overrides, o)
		return err
	})
	return overrides, err
}

var blockNumber = regexp.MustCompile(`\.\d+\.`)

// inBlock reports whether a module is one that GPTQ and AWQ quantize by default.
func inBlock(module Module) bool {
	return module.Kind != Router && blockNumber.MatchString(module.Name)
}

func (g *gptq) expect(module Module) (scheme, bool) {
	listed := g.only == nil || slices.ContainsFunc(g.only, func(ending string) bool { return strings.HasSuffix(module.Name, ending) })
	quantized := inBlock(module) && listed || module.Kind == Head && g.head
	for _, o := range g.overrides {
		if o.matches(module.Name) {
			return o.scheme, quantized && !o.skip
		}
	}
	return g.scheme, quantized
}

func (g *gptq) open(module Module, r *reader) *Matrix {
	if !r.has("qweight") {
		return nil
	}
	s, _ := g.expect(module)
	m := newMatrix(module, s)
	codes := r.take("qweight", wordTypes, m.words(m.Width), m.Height)
	zeros := r.take("qzeros", wordTypes, m.groups(), m.words(m.Height))
	m.codes = field{data: codes.Data, row: apart(codes, 1), column: packed(codes, 0, m.bits)}
	m.zeros = field{data: zeros.Data, row: packed(zeros, 1, m.bits), column: apart(zeros, 0)}
	if g.firstVersion { // a one for each number of the word, as GPTQModel adds it
		m.zeros.wordOffset = 0xffffffff / uint32(m.mask())
	}
	m.scales = transposed(r.take("scales", floatTypes, m.groups(), m.Height))
	m.groupOf = r.groupIndex("g_idx", m)
	return m
}
