package quant

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/jsonfile"
)

// fp8 stores E4M3 codes [outputs, inputs], with a scale for each block or for the whole tensor.
type fp8 struct {
	scheme
	kept []string
}

var (
	fp8Types      = []checkpoint.DType{checkpoint.F8E4M3}
	fp8ScaleTypes = append([]checkpoint.DType{checkpoint.F8E8M0}, floatTypes...)
)

func parseFP8(section []byte) (method, error) {
	var file struct {
		Format  string   `json:"fmt"`
		Block   []int    `json:"weight_block_size"`
		Kept    []string `json:"modules_to_not_convert"`
		Ignored []string `json:"ignored_layers"`
	}
	if err := jsonfile.Unmarshal(section, &file); err != nil {
		return nil, err
	}
	if format := cmp.Or(file.Format, "e4m3"); format != "e4m3" {
		return nil, refuse("fmt", format, "e4m3")
	}
	s, err := fp8Scheme("weight_block_size", file.Block)
	return fp8{s, append(file.Kept, file.Ignored...)}, err
}

// fp8Scheme takes no block to mean whole rows.
func fp8Scheme(key string, block []int) (scheme, error) {
	const mostSide = 1 << 24
	if len(block) == 0 {
		return scheme{bits: 8, minifloat: true}, nil
	}
	if len(block) != 2 || slices.Min(block) < 1 || slices.Max(block) > mostSide {
		return scheme{}, refuse(key, block, "two positive numbers")
	}
	return scheme{bits: 8, minifloat: true, band: block[0], group: block[1]}, nil
}

func (f fp8) expect(module Module) (scheme, bool) {
	kept := slices.ContainsFunc(f.kept, func(name string) bool {
		if strings.Contains(name, "*") {
			matches, _ := path.Match(name+"*", module.Name) // a bad pattern matches nothing
			return matches
		}
		rest, within := strings.CutPrefix(module.Name, name)
		return within && strings.HasPrefix(rest, ".") || strings.HasSuffix(module.Name, name)
	})
	return f.scheme, !kept && (module.Kind == Linear || module.Kind == Expert)
}

func (f fp8) open(module Module, r *reader) *Matrix {
	for _, scales := range []string{"weight_scale_inv", "weight_scale"} { // both multiply
		if r.has(scales) {
			return openFP8(module, f.scheme, scales, r)
		}
	}
	return nil
}

func openFP8(module Module, s scheme, scales string, r *reader) *Matrix {
	m, codes := newMatrix(module, s), r.table("weight", fp8Types, module.Width)
	m.codes, m.zeros = field{data: codes.Data, row: apart(codes, 0), column: apart(codes, 1)}, constant(0)
	if stored, _ := r.peek(scales); s.group == 0 && len(stored.Data) == stored.DType.Size() {
		m.scales = r.single(scales, fp8ScaleTypes)
	} else {
		m.scales = r.take(scales, fp8ScaleTypes, ceilDiv(m.Height, max(m.band, 1)), m.groups())
	}
	// Activations are not rounded to FP8, so their scales are of no use.
	for _, part := range []string{"input_scale", "activation_scale"} {
		if r.has(part) {
			r.single(part, floatTypes)
		}
	}
	return m
}
