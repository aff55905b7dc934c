package weights

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/checkpoint"
	"github.com/cleave/cleave/internal/quant"
)

// A Matrix is slices with the same columns, stacked so that one product serves them all.
type Matrix struct {
	Parts []autotp.Slice
	Role  Role
}

func (m *Model) storedFormat(slice autotp.Slice) cpukernels.Format {
	if m.files != nil {
		if tensor, ok := m.find(slice.Tensor); ok {
			return floatFormats[tensor.DType]
		}
	}
	return m.stored
}

// Stackable reports whether two slices of layers with the same columns can be parts of one Matrix.
func (m *Model) Stackable(a, b autotp.Slice) bool {
	if first, second := m.holding(Layer, a).codes, m.holding(Layer, b).codes; first != nil && second != nil {
		return first.Stackable(second)
	}
	return m.holding(Layer, a) == m.holding(Layer, b) && m.window(a) == m.window(b)
}

// window is the columns that a slice's sources have. Of stored codes, only the groups that the
// slice touches are expanded.
func (m *Model) window(slice autotp.Slice) autotp.Range {
	const mostGroup = 128
	if m.quantized[slice.Tensor] == nil {
		return autotp.Range{To: slice.Width}
	}
	return quant.Window(slice.Columns, mostGroup, slice.Width)
}

// Layout returns the shape and format of a matrix once packed. It reads no weights. From
// config.json alone it is an upper bound, as the order of an act-order layer's inputs is not known.
func (m *Model) Layout(matrix Matrix) cpukernels.Layout {
	first := matrix.Parts[0]
	held := m.holding(matrix.Role, first)
	layout := cpukernels.Layout{Format: held.format, Group: held.group, FirstInput: first.Columns.From - m.window(first).From, Inputs: first.Columns.Len()}
	if held.codes != nil {
		layout = held.codes.Layout(first.Columns)
	}
	for _, part := range matrix.Parts {
		layout.Outputs += part.RowCount()
	}
	return layout
}

// Weights returns a matrix ready to pack, without its bias.
func (m *Model) Weights(matrix Matrix) (cpukernels.Weights, error) {
	w := cpukernels.Weights{Layout: m.Layout(matrix), Columns: m.window(matrix.Parts[0]).Len(), Symmetric: m.precision.Symmetric}
	for _, part := range matrix.Parts {
		if err := m.addSources(&w, matrix.Role, part); err != nil {
			return w, err
		}
	}
	err := m.describeInputs(&w, matrix)
	return w, err
}

func (m *Model) addSources(w *cpukernels.Weights, role Role, part autotp.Slice) error {
	if stored := m.holding(role, part).codes; stored != nil {
		codes, err := stored.Codes(part)
		w.Sources, w.Columns, w.Order = append(w.Sources, codes.Sources...), codes.Columns, codes.Order
		return err
	}
	if stored := m.quantized[part.Tensor]; stored != nil {
		source, err := stored.Floats(part, m.window(part))
		w.Sources = append(w.Sources, source)
		return err
	}
	sources, err := m.Sources(part)
	w.Sources = append(w.Sources, sources...)
	return err
}

// Sources returns the runs of rows of a slice of floats, as views of the checkpoint.
func (m *Model) Sources(slice autotp.Slice) ([]cpukernels.Source, error) {
	tensor, err := m.Tensor(slice)
	if err != nil {
		return nil, err
	}
	var sources []cpukernels.Source
	for _, run := range slice.Rows {
		if run.Len() > 0 {
			sources = append(sources, rowsOf(tensor, run))
		}
	}
	return sources, nil
}

func rowsOf(tensor checkpoint.Tensor, rows autotp.Range) cpukernels.Source {
	return cpukernels.Source{
		Name: tensor.Name, Format: floatFormats[tensor.DType], Data: tensor.Data[rows.From*tensor.Strides[0]*tensor.DType.Size():],
		Rows: rows.Len(), RowStride: tensor.Strides[0], ColumnStride: tensor.Strides[len(tensor.Strides)-1],
	}
}

// Vector returns a slice of a bias or of a norm's scale.
func (m *Model) Vector(slice autotp.Slice) ([]float32, error) {
	sources, err := m.Sources(slice)
	var vector []float32
	for _, source := range sources {
		vector = source.AppendColumn(vector)
	}
	return vector, err
}
