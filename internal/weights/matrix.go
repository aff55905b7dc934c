package weights

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/checkpoint"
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

// Stackable reports whether two slices with the same columns can be parts of one Matrix.
func (m *Model) Stackable(a, b autotp.Slice) bool { return m.storedFormat(a) == m.storedFormat(b) }

// Layout returns the shape and format of a matrix once packed. It reads no weights.
func (m *Model) Layout(matrix Matrix) cpukernels.Layout {
	first := matrix.Parts[0]
	layout := cpukernels.Layout{FirstInput: first.Columns.From, Inputs: first.Columns.Len()}
	layout.Format, layout.Group = m.precision.format(matrix.Role, m.storedFormat(first))
	for _, part := range matrix.Parts {
		layout.Outputs += part.RowCount()
	}
	return layout
}

// Weights returns a matrix ready to pack, without its bias.
func (m *Model) Weights(matrix Matrix) (cpukernels.Weights, error) {
	w := cpukernels.Weights{Layout: m.Layout(matrix), Columns: matrix.Parts[0].Width, Symmetric: m.precision.Symmetric}
	for _, part := range matrix.Parts {
		sources, err := m.Sources(part)
		if err != nil {
			return w, err
		}
		w.Sources = append(w.Sources, sources...)
	}
	return w, nil
}

// Sources returns the runs of rows of a slice of floats, as views of the checkpoint.
func (m *Model) Sources(slice autotp.Slice) ([]cpukernels.Source, error) {
	tensor, err := m.tensor(slice)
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
