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
	if m.Flipped {
		columns = m.Parts[0].Rows[0]
	}
	d.Down = cpukernels.Layout{Format: cpukernels.F32, Outputs: rank, FirstInput: columns.From, Inputs: columns.Len()}
	d.Up = cpukernels.Layout{Format: cpukernels.F32, Outputs: m.Layout.Outputs, Inputs: rank}
	return d
}

// detour adds the adapter's part to y, the product of x and some parts, whose columns count from y's first.
func (c *lowerer) detour(x Value, y Value, parts []Part) {
	down, up, width := Product{X: x}, Product{}, 0
	for _, part := range parts {
		d := c.newDetour(part.Matrix)
		if len(d.Layers) == 0 {
			continue
		}
		first, column := len(c.Matrices)+2*len(c.Detours), 0
		if last := len(down.Parts) - 1; last >= 0 && down.Parts[last].Run == part.Run {
			column = wholePanels(width)
		}
		down.Parts = append(down.Parts, Part{Run: part.Run, Matrix: first, Column: column, From: part.From})
		up.Parts = append(up.Parts, Part{Run: part.Run, Matrix: first + 1, Column: part.Column, From: column})
		c.Detours, width = append(c.Detours, d), max(width, column+d.Down.Outputs)
	}
	if width == 0 {
		return
	}
	picks := c.buffer(y).Picks
	down.Y = c.take(width, padded(width, picks))
	up.X, up.Y = down.Y, c.take(y.Width, padded(y.Width, picks))
	if len(up.Parts) < len(parts) {
		c.emit(Clear{up.Y})
	}
	c.emit(down, up, Add{y, y, up.Y, 1})
}
