package code

import (
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/lora"
)

// A Detour is an adapter's part of one matrix: two thin products in fp32, whose result is added to
// the matrix's. Merged into the weights, a small change would be lost in their rounding, and
// unloading it would need the originals.
type Detour struct {
	// Matrix is the one that it goes around.
	Matrix int
	// Layers add to that matrix, and Down stacks their A matrices in this order.
	Layers   []*lora.Layer
	Down, Up cpukernels.Layout
}

func (c *lowerer) newDetour(matrix int) Detour {
	m, d, rank := c.Matrices[matrix], Detour{Matrix: matrix}, 0
	for _, part := range m.Parts {
		if layer := c.adapter[part.Tensor]; layer != nil && !slices.Contains(d.Layers, layer) {
			d.Layers, rank = append(d.Layers, layer), rank+layer.Rank
		}
	}
	columns := m.Parts[0].Columns
	d.Down = cpukernels.Layout{Format: cpukernels.F32, Outputs: rank, FirstInput: columns.From, Inputs: columns.Len()}
	d.Up = cpukernels.Layout{Format: cpukernels.F32, Outputs: m.Layout.Outputs, Inputs: rank}
	return d
}

// detour adds the adapter's part to y, the product of x and one matrix for each run.
func (c *lowerer) detour(x Value, y Value, matrices []Part) {
	down, up, rank := Product{X: x}, Product{}, 0
	for _, part := range matrices {
		if d := c.newDetour(part.Matrix); len(d.Layers) > 0 {
			first := len(c.Matrices) + 2*len(c.Detours)
			down.Parts, up.Parts = append(down.Parts, Part{Run: part.Run, Matrix: first}), append(up.Parts, Part{Run: part.Run, Matrix: first + 1})
			c.Detours, rank = append(c.Detours, d), max(rank, d.Down.Outputs)
		}
	}
	if rank == 0 {
		return
	}
	picks := c.buffer(y).Picks
	down.Y = c.take(rank, padded(rank, picks))
	up.X, up.Y = down.Y, c.take(y.Width, padded(y.Width, picks))
	if len(up.Parts) < len(matrices) {
		c.emit(Clear{up.Y})
	}
	c.emit(down, up, Add{y, y, up.Y, 1})
}
