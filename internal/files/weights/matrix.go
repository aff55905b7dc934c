package weights

import (
	"fmt"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/quant"
)

// A Matrix is slices with the same columns, stacked so that one product serves them all.
type Matrix struct {
	Parts []autotp.Slice
	Role  Role
}

// storedFormat is a tensor's format when the model was opened, as updates must not change which
// slices stack. A Small matrix stacks with none, so it follows its latest update.
func (m *Model) storedFormat(role Role, slice autotp.Slice) cpukernels.Format {
	if newer, replaced := m.replaced[slice.Tensor]; replaced && role == Small {
		return floatFormats[newer.DType]
	}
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

// FiniteFloats returns the elements of a vector or a matrix, row by row, times a scale.
func FiniteFloats(tensor checkpoint.Tensor, scale float32) ([]float32, error) {
	format, ok := floatFormats[tensor.DType]
	if !ok {
		return nil, fmt.Errorf("tensor %s is %v; want F32, BF16 or F16", tensor.Name, tensor.DType)
	}
	last, rows := len(tensor.Shape)-1, 1
	if last > 0 {
		rows = tensor.Shape[0]
	}
	values := make([]float32, 0, rows*tensor.Shape[last])
	for row := range rows {
		data := tensor.Data[row*tensor.Strides[0]*tensor.DType.Size():]
		values = cpukernels.Source{Format: format, Data: data, Rows: tensor.Shape[last], RowStride: tensor.Strides[last]}.AppendColumn(values)
	}
	for i := range values {
		values[i] *= scale
	}
	return values, requireFinite(tensor.Name, values)
}

func requireFinite(tensor string, values []float32) error {
	if slices.ContainsFunc(values, func(x float32) bool { return x-x != 0 }) {
		return fmt.Errorf("tensor %s has a NaN or infinite weight", tensor)
	}
	return nil
}

// Vector returns a slice of a bias or of a norm's scale.
func (m *Model) Vector(slice autotp.Slice) ([]float32, error) {
	sources, err := m.Sources(slice)
	if err != nil {
		return nil, err
	}
	var vector []float32
	for _, source := range sources {
		vector = source.AppendColumn(vector)
	}
	if err := requireFinite(slice.Tensor, vector); err != nil {
		tensor, _ := m.Tensor(slice)
		return nil, fmt.Errorf("%s: %w", tensor.File, err)
	}
	return vector, nil
}
