package weights

import (
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/internal/files/source"
)

// A Matrix is slices with the same columns, stacked so that one product serves them all.
type Matrix struct {
	Parts []autotp.Slice
	Role  Role
	// Flipped marks one run of rows that are the inputs, and whose columns are the outputs.
	Flipped bool
}

// Stackable reports whether two slices of layers with the same columns can be parts of one Matrix.
func (m *Model) Stackable(role Role, a, b autotp.Slice) bool {
	if first, second := m.holding(role, a).codes, m.holding(role, b).codes; first != nil && second != nil {
		return first.Stackable(second)
	}
	return m.holding(role, a) == m.holding(role, b) && m.window(a) == m.window(b)
}

// window is the columns that a slice's sources have. Of stored codes, only the groups that the
// slice touches are expanded.
func (m *Model) window(slice autotp.Slice) autotp.Range {
	const mostGroup = 128
	if m.Source.Codes(slice) == nil {
		return autotp.Range{To: slice.Width}
	}
	return quant.Window(slice.Columns, mostGroup, slice.Width)
}

// Layout returns the shape and format of a matrix once packed. It reads no weights. From
// config.json alone it is an upper bound, as the order of an act-order layer's inputs is not known.
func (m *Model) Layout(matrix Matrix) cpukernels.Layout {
	first := matrix.Parts[0]
	held := m.holding(matrix.Role, first)
	if matrix.Flipped {
		return cpukernels.Layout{Format: held.format, Outputs: first.Width, Inputs: first.RowCount()}
	}
	layout := cpukernels.Layout{Format: held.format, Group: held.group, FirstInput: first.Columns.From - m.window(first).From, Inputs: first.Columns.Len()}
	layout.ShortGrids = m.precision.Calibrated && !m.asWritten && held.format == cpukernels.Int4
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
	w.Plain = matrix.Role == Small // a router has few panels, which threads can share only in this form
	for _, part := range matrix.Parts {
		if err := m.addSources(&w, matrix.Role, part); err != nil {
			return w, err
		}
	}
	if matrix.Flipped {
		w.Sources[0], w.Columns = w.Sources[0].Transposed(w.Outputs), w.Inputs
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
	if stored := m.Source.Codes(part); stored != nil {
		floats, err := stored.Floats(part, m.window(part))
		w.Sources = append(w.Sources, floats)
		return err
	}
	sources, err := m.runs(part)
	w.Sources = append(w.Sources, sources...)
	return err
}

// runs returns the runs of rows of a slice of floats, as views of the checkpoint.
func (m *Model) runs(slice autotp.Slice) ([]cpukernels.Source, error) {
	tensor, err := m.Source.Floats(slice)
	if err != nil {
		return nil, err
	}
	var sources []cpukernels.Source
	for _, run := range slice.Rows {
		if run.Len() > 0 {
			sources = append(sources, source.RowsOf(tensor, run))
		}
	}
	return sources, nil
}

// Vector returns a slice of a bias, a norm's scale or the like. That of a convolution is tap by tap.
func (m *Model) Vector(slice autotp.Slice) ([]float32, error) {
	sources, err := m.runs(slice)
	if err != nil {
		return nil, err
	}
	var vector []float32
	for _, run := range sources {
		vector = run.AppendColumn(vector)
	}
	if err := source.RequireFinite(slice.Tensor, vector); err != nil {
		tensor, _ := m.Source.Floats(slice)
		return nil, fmt.Errorf("%s: %w", tensor.File, err)
	}
	arranged, taps := make([]float32, len(vector)), max(slice.Taps, 1)
	for i, value := range vector {
		arranged[i%taps*(len(vector)/taps)+i/taps] = value + slice.Plus
	}
	return arranged, nil
}
