package quant

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/jsonfile"
)

const compressedMethod = "compressed-tensors"

// Compressed is the quantization_config of a compressed-tensors checkpoint.
type Compressed struct {
	Method string           `json:"quant_method"`
	Format string           `json:"format"`
	Status string           `json:"quantization_status"`
	Groups map[string]Group `json:"config_groups"`
	Ignore []string         `json:"ignore"`
	// Dequantize makes transformers expand the weights as it reads them.
	Dequantize bool    `json:"dequantize,omitempty"`
	Recipe     *Recipe `json:"cleave,omitempty"`

	KVCache    map[string]any `json:"kv_cache_scheme,omitempty"`
	Sparsity   map[string]any `json:"sparsity_config,omitempty"`
	Transforms map[string]any `json:"transform_config,omitempty"`
}

// A Group is the modules that are quantized alike.
type Group struct {
	// Targets are module names, "re:" patterns or PyTorch classes.
	Targets []string   `json:"targets"`
	Format  string     `json:"format,omitempty"`
	Weights *Arguments `json:"weights"`
	Inputs  *Arguments `json:"input_activations,omitempty"`
	Outputs *Arguments `json:"output_activations,omitempty"`
}

// Arguments describe a grid.
type Arguments struct {
	Bits      int    `json:"num_bits"`
	Type      string `json:"type"`
	Symmetric *bool  `json:"symmetric"`
	Strategy  string `json:"strategy"`
	GroupSize int    `json:"group_size,omitempty"`
	Block     []int  `json:"block_structure,omitempty"`
	ActOrder  any    `json:"actorder,omitempty"`
	Dynamic   any    `json:"dynamic,omitempty"`
}

// A Recipe says how cleave quantized a checkpoint, so that loading it can treat the tensors that
// had to stay floats in the same way. Other readers ignore it.
type Recipe struct {
	DType     string `json:"dtype"`
	GroupSize int    `json:"group_size,omitempty"`
	Symmetric bool   `json:"symmetric"`
	// Calibrated promises that every scale of 4-bit codes fits a short grid.
	Calibrated bool `json:"calibrated,omitempty"`
	// Grids has the real group size of each config group. The format wants one that divides every
	// width, so a smaller one may be stored, with each scale repeated.
	Grids map[string]int `json:"grids"`
}

// compressed stores codes [outputs, inputs]: neighbouring inputs in one word, or one code a byte.
type compressed struct {
	// targets are in order of precedence.
	targets []target
	ignore  []target
}

type target struct {
	matches func(Module) bool
	// precedence is lowest for a name, then for a pattern, then for a class.
	precedence int
	text       string
	scheme
	strategy  string
	symmetric bool
}

var classes = map[string][]Kind{
	"Linear": {Linear, Expert, Router, Head}, "FalconLinear": {Linear}, "Conv1D": {Conv1D}, "Embedding": {Embedding},
}

func (t target) named(text string) (target, error) {
	t.text, t.matches = text, func(m Module) bool { return m.Name == text }
	if kinds, ok := classes[text]; ok {
		t.precedence, t.matches = 2, func(m Module) bool { return slices.Contains(kinds, m.Kind) }
	} else if expression, ok := strings.CutPrefix(text, "re:"); ok {
		matches, err := pattern(expression)
		t.precedence, t.matches = 1, func(m Module) bool { return matches(m.Name) }
		return t, err
	}
	return t, nil
}

func parseCompressed(section []byte) (method, *Recipe, error) {
	var file Compressed
	if err := jsonfile.Unmarshal(section, &file); err != nil {
		return nil, nil, err
	}
	switch sparsity := file.Sparsity["format"]; {
	case len(file.KVCache) > 0:
		return nil, nil, refuse("kv_cache_scheme", "set", "null")
	case len(file.Transforms) > 0:
		return nil, nil, refuse("transform_config", "set", "none")
	case sparsity != nil && sparsity != "dense":
		return nil, nil, refuse("sparsity_config.format", sparsity, "dense")
	}
	c := &compressed{}
	for _, name := range slices.Sorted(maps.Keys(file.Groups)) {
		if err := c.addGroup(&file, name); err != nil {
			return nil, nil, fmt.Errorf("config_groups.%s: %w", name, err)
		}
	}
	slices.SortStableFunc(c.targets, func(a, b target) int { return cmp.Or(a.precedence-b.precedence, cmp.Compare(a.text, b.text)) })
	for _, text := range file.Ignore {
		ignored, err := target{}.named(text)
		if err != nil {
			return nil, nil, fmt.Errorf("ignore: %w", err)
		}
		c.ignore = append(c.ignore, ignored)
	}
	return c, file.Recipe, nil
}

func (c *compressed) addGroup(file *Compressed, name string) error {
	group := file.Groups[name]
	switch format, in := cmp.Or(group.Format, file.Format), group.Inputs; {
	case !slices.Contains([]string{"pack-quantized", "int-quantized", "float-quantized", "naive-quantized"}, format):
		return refuse("format", format, "pack-quantized, int-quantized or float-quantized")
	case group.Outputs != nil:
		return refuse("output_activations", "set", "null")
	// Beside FP8 weights, activations are not rounded at all.
	case in != nil && in.Type == "float" && in.Bits == 8 && group.Weights != nil && group.Weights.Type == "float":
	// The integer kernels round activations to 8 bits too, on a finer grid. A fixed scale would clip them.
	case in != nil && (in.Dynamic != true || cmp.Or(in.Bits, 8) != 8 || cmp.Or(in.Type, "int") != "int"):
		return refuse("input_activations", fmt.Sprintf("%s%d, dynamic %v", in.Type, in.Bits, in.Dynamic), "null or dynamic int8")
	case group.Weights == nil:
		return nil
	}
	rule, err := group.Weights.target()
	if err != nil {
		return fmt.Errorf("weights: %w", err)
	}
	if file.Recipe != nil {
		rule.shortGrids = file.Recipe.Calibrated && rule.bits == 4
		if rule.grid = file.Recipe.Grids[name]; !packable(rule.grid) || rule.group == 0 || rule.grid%rule.group != 0 || rule.reordered {
			return fmt.Errorf("cleave.grids has %d, which does not fit the group size %d", rule.grid, rule.group)
		}
	}
	for _, text := range group.Targets {
		if rule, err = rule.named(text); err != nil {
			return err
		}
		c.targets, rule.precedence = append(c.targets, rule), 0
	}
	return nil
}

func (a *Arguments) target() (t target, err error) {
	if kind := cmp.Or(a.Type, "int"); kind != "int" && (kind != "float" || cmp.Or(a.Bits, 8) != 8) {
		return t, refuse("type", kind, "int, or float with 8 bits")
	}
	t.symmetric, t.strategy = a.Symmetric == nil || *a.Symmetric, a.Strategy
	if t.strategy == "" {
		t.strategy = cmp.Or(map[int]string{0: "tensor", -1: "channel"}[a.GroupSize], "group")
	}
	group := -1
	switch {
	case a.Type == "float" && t.strategy == "block":
		t.scheme, err = fp8Scheme("block_structure", a.Block)
		return t, err
	case t.strategy == "group":
		group = a.GroupSize
	case t.strategy == "block" && len(a.Block) == 2 && a.Block[1] == 1: // groups of a Conv1D's inputs
		group = a.Block[0]
	case t.strategy != "channel" && t.strategy != "tensor":
		return t, refuse("strategy", t.strategy, "group, channel or tensor")
	}
	t.scheme, err = newScheme("num_bits", cmp.Or(a.Bits, 8), group)
	t.minifloat = a.Type == "float"
	t.reordered = t.group > 0 && (a.ActOrder == true || a.ActOrder == "group" || a.ActOrder == "dynamic")
	return t, err
}

func firstMatch(targets []target, module Module) (target, bool) {
	for _, t := range targets {
		if t.matches(module) {
			return t, true
		}
	}
	return target{}, false
}

func (c *compressed) expect(module Module) (scheme, bool) {
	t, targeted := firstMatch(c.targets, module)
	_, ignored := firstMatch(c.ignore, module)
	return t.scheme, targeted && !ignored
}

func (c *compressed) open(module Module, r *reader) *Matrix {
	if !r.has("weight_scale") && !r.has("weight_packed") {
		return nil
	}
	t, ok := firstMatch(c.targets, module)
	if !ok {
		r.fail(fmt.Errorf("%s is quantized, but no config group targets it", module.Name))
		return nil
	}
	if t.minifloat && module.Kind != Conv1D {
		return openFP8(module, t.scheme, "weight_scale", r)
	}
	if t.strategy != "tensor" && (module.Kind == Conv1D) != (t.strategy == "block") {
		r.fail(fmt.Errorf("%s: %w", module.Name, refuse("strategy", t.strategy, "groups along the inputs")))
		return nil
	}
	m := newMatrix(module, t.scheme)
	if r.has("weight_packed") && module.Kind != Conv1D {
		codes := r.take("weight_packed", wordTypes, m.Height, m.words(m.Width))
		m.codes = field{data: codes.Data, row: apart(codes, 0), column: packed(codes, 1, m.bits)}
	} else {
		m.codes = m.signed(r.table("weight", byteTypes, m.Width))
	}
	if r.has("weight_shape") {
		r.take("weight_shape", indexTypes, 2)
	}
	grid := func(part string, types []checkpoint.DType) checkpoint.Tensor {
		if t.strategy == "tensor" {
			return r.single(part, types)
		}
		return r.table(part, types, m.groups())
	}
	m.scales = grid("weight_scale", floatTypes)
	switch stored, ok := r.peek("weight_zero_point"); {
	case !ok && t.symmetric:
		m.zeros = constant(1 << (m.bits - 1))
	case stored.DType == checkpoint.I32:
		zeros := r.take("weight_zero_point", wordTypes, m.words(m.Height), m.groups())
		m.zeros = field{data: zeros.Data, row: packed(zeros, 0, m.bits), column: apart(zeros, 1)}
	default:
		m.zeros = m.signed(grid("weight_zero_point", byteTypes))
	}
	m.groupOf = r.groupIndex("weight_g_idx", m)
	return m
}

// table takes a tensor with a row for each output, which a Conv1D stores the other way round.
func (r *reader) table(part string, types []checkpoint.DType, columns int) checkpoint.Tensor {
	if r.module.Kind == Conv1D {
		return transposed(r.take(part, types, columns, r.module.Height))
	}
	return r.take(part, types, r.module.Height, columns)
}

// single takes one number, as a table that has it everywhere.
func (r *reader) single(part string, types []checkpoint.DType) checkpoint.Tensor {
	stored, _ := r.peek(part)
	tensor := r.take(part, types, slices.Repeat([]int{1}, len(stored.Shape))...)
	tensor.Strides = []int{0, 0}
	return tensor
}

func (m *Matrix) signed(t checkpoint.Tensor) field {
	return field{data: t.Data, row: apart(t, 0), column: apart(t, 1), offset: 1 << (m.bits - 1)}
}
