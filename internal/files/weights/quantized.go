package weights

import (
	"fmt"
	"strings"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/models/graph"
)

// A Weight is one whole tensor of the model.
type Weight struct {
	autotp.Slice
	// Role and Module are set for a matrix.
	Role   Role
	Module quant.Module
}

// List returns each tensor that the graph uses, once, in running order.
func (m *Model) List() ([]Weight, error) {
	plan, err := autotp.Derive(m.Graph, autotp.Options{Ranks: 1})
	if err != nil {
		return nil, err
	}
	var list []Weight
	seen := map[string]bool{}
	for _, action := range plan.Actions {
		for _, slice := range plan.Slices(action, 0) {
			if seen[slice.Tensor] {
				continue
			}
			seen[slice.Tensor], slice.Rows = true, []autotp.Range{{To: slice.Height}}
			weight := Weight{Slice: slice}
			if slice.Width > 0 {
				weight.Role = m.Role(action.Node)
				weight.Module = module(action.Node, weight)
			}
			list = append(list, weight)
		}
	}
	return list, nil
}

func module(node *graph.Node, w Weight) quant.Module {
	module := quant.Module{Name: strings.TrimSuffix(w.Tensor, ".weight"), Height: w.Height, Width: w.Width}
	switch node.Op.(type) {
	case graph.Embed:
		module.Kind = quant.Embedding
	case graph.Experts:
		module.Kind = quant.Expert
	default:
		module.Kind = map[Role]quant.Kind{Layer: quant.Linear, Values: quant.Linear, Vocabulary: quant.Head, Small: quant.Router}[w.Role]
		if w.Transposed {
			module.Kind = quant.Conv1D
		}
		_, module.AfterActivation = node.Inputs[0].Op.(graph.Act)
	}
	return module
}

// Quantized reports whether config.json describes a checkpoint that is already quantized.
func (m *Model) Quantized() bool { return m.quantization != nil }

// readQuantization also adopts the settings with which cleave wrote a checkpoint, unless the user
// wants another dtype.
func (m *Model) readQuantization(configJSON []byte) (err error) {
	if m.quantization, err = quant.Parse(configJSON); m.quantization == nil || err != nil {
		return err
	}
	if recipe := m.quantization.Recipe; recipe != nil && (m.precision.DType == "auto" || m.precision.DType == recipe.DType) {
		if m.precision, err = NewPrecision(recipe.DType, recipe.GroupSize, recipe.Symmetric); err != nil {
			return fmt.Errorf("quantization_config.cleave: %w", err)
		}
	}
	return nil
}

// findQuantized fills m.quantized from the checkpoint or, without one, from the config.
func (m *Model) findQuantized() error {
	m.bulk = m.stored
	if m.quantization == nil {
		return nil
	}
	list, err := m.List()
	if err != nil {
		return err
	}
	m.quantized = map[string]*quant.Matrix{}
	counts := map[cpukernels.Format]int{}
	for _, weight := range list {
		if weight.Width == 0 {
			continue
		}
		var matrix *quant.Matrix
		if m.files == nil {
			matrix = m.quantization.Describe(weight.Module)
		} else if matrix, err = m.quantization.Open(weight.Module, m.find); err != nil {
			return fmt.Errorf("%s: %w", m.dir, err)
		}
		if matrix != nil {
			m.quantized[weight.Tensor] = matrix
			if counts[matrix.Format()]++; counts[matrix.Format()] > counts[m.bulk] {
				m.bulk = matrix.Format()
			}
		}
	}
	return nil
}

// storesQuantized reports whether the checkpoint has codes in place of a tensor.
func (m *Model) storesQuantized(tensor string) bool {
	name := strings.TrimSuffix(tensor, ".weight")
	_, gptq := m.find(name + ".scales")
	_, compressed := m.find(name + ".weight_scale")
	return m.quantization != nil && (gptq || compressed)
}

// emptyBias returns the bias of zeros that AutoGPTQ gave even to layers without one.
func (m *Model) emptyBias(matrix *quant.Matrix) (checkpoint.Tensor, bool) {
	bias, ok := m.find(matrix.Name + ".bias")
	for _, b := range bias.Data {
		ok = ok && b == 0
	}
	return bias, ok
}

// A holding is how a slice is kept in memory.
type holding struct {
	format cpukernels.Format
	group  int
	// codes is set where the checkpoint's codes are kept as they are.
	codes *quant.Matrix
}

func (m *Model) holding(role Role, slice autotp.Slice) (h holding) {
	stored := m.quantized[slice.Tensor]
	if stored == nil {
		h.format, h.group = m.precision.format(role, m.storedFormat(role, slice))
		return h
	}
	h.format, h.group = m.precision.format(role, stored.Format())
	asked, chosen := formats[m.precision.DType]
	switch kept := h.format == stored.Format() || chosen && asked == stored.Format(); {
	case kept && stored.Rescaled(): // 4 bits cannot hold the columns once their factors are folded in
		return holding{format: cpukernels.Int8, group: int8Group}
	case kept:
		return holding{format: stored.Format(), codes: stored}
	}
	return h
}
