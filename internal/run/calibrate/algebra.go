package calibrate

import (
	"errors"
	"math"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/source"
)

const (
	block      = 2 * cpukernels.PanelWidth
	lineFloats = 16
)

var errIndefinite = errors.New("the products of its inputs cannot be factored")

// algebra does its large products with the kernels of the model, and keeps its memory from matrix to matrix.
type algebra struct {
	pool                        *cpukernels.Pool
	square, transposed, product []float32
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }

// rowsIn returns zeros. The extra line keeps the rows out of each other's cache sets.
func rowsIn(memory *[]float32, count, width int) cpukernels.Rows {
	stride := roundUp(width, cpukernels.PanelWidth) + lineFloats
	*memory = slices.Grow((*memory)[:0], count*stride)[:count*stride]
	clear(*memory)
	return cpukernels.Rows{Data: *memory, Count: count, Width: width, Stride: stride}
}

func part(x cpukernels.Rows, firstRow, endRow, firstColumn, endColumn int) cpukernels.Rows {
	return cpukernels.Rows{Data: x.Data[firstRow*x.Stride+firstColumn:], Count: endRow - firstRow, Width: endColumn - firstColumn, Stride: x.Stride}
}

// multiply passes each row of x·wᵀ to take, once that row of x has been read. w is held in F32 or Int8.
func (a *algebra) multiply(x, w cpukernels.Rows, format cpukernels.Format, take func(row int, product []float32)) error {
	const rowsAtOnce = 192
	layout := cpukernels.Layout{Format: format, Outputs: w.Count, Inputs: w.Width, Group: 64}
	arena, err := cpukernels.NewArena(layout.Room())
	if err != nil {
		return err
	}
	defer arena.Close()
	packed, err := a.pool.Pack(arena, cpukernels.Weights{Layout: layout, Sources: []cpukernels.Source{source.FromRows(w)}, Columns: w.Width})
	if err != nil {
		return err
	}
	y := rowsIn(&a.product, rowsAtOnce, w.Count)
	for first := 0; first < x.Count; first += rowsAtOnce {
		y.Count = min(rowsAtOnce, x.Count-first)
		a.pool.MatMul(y, part(x, first, first+y.Count, 0, x.Width), packed, nil)
		for row := range y.Count {
			take(first+row, y.Row(row))
		}
	}
	return nil
}

// addProduct adds x·wᵀ times a sign to y.
func (a *algebra) addProduct(y, x, w cpukernels.Rows, format cpukernels.Format, sign float32) error {
	return a.multiply(x, w, format, func(row int, product []float32) {
		to := y.Row(row)[:len(product)]
		for i, value := range product {
			to[i] += sign * value
		}
	})
}

// cholesky replaces the lower triangle of a positive definite matrix of whole blocks by L, where the matrix is L·Lᵀ.
func (a *algebra) cholesky(m cpukernels.Rows) error {
	for first := 0; first < m.Count; first += block {
		end := first + block
		if first > 0 {
			if err := a.addProduct(part(m, first, m.Count, first, end), part(m, first, m.Count, 0, first), part(m, first, end, 0, first), cpukernels.F32, -1); err != nil {
				return err
			}
		}
		inverse, err := factorBlock(part(m, first, end, first, end))
		if err != nil || end == m.Count {
			return err
		}
		below := part(m, end, m.Count, first, end)
		if err := a.multiply(below, inverse, cpukernels.F32, func(row int, product []float32) { copy(below.Row(row), product) }); err != nil {
			return err
		}
	}
	return nil
}

// factorBlock is cholesky for one block, and returns the inverse of its L.
func factorBlock(m cpukernels.Rows) (cpukernels.Rows, error) {
	// Damping keeps every pivot far above this, unless rounding has spoilt the matrix.
	const leastPivot = 1e-6
	inverse := cpukernels.Rows{Data: make([]float32, block*block), Count: block, Width: block, Stride: block}
	for i := range block {
		row, inverted := m.Row(i), inverse.Row(i)
		for j := range i + 1 {
			rest := row[j]
			for k, value := range m.Row(j)[:j] {
				rest -= row[k] * value
			}
			if j < i {
				row[j] = rest / m.Row(j)[j]
			} else if rest >= leastPivot {
				row[j] = float32(math.Sqrt(float64(rest)))
			} else {
				return inverse, errIndefinite
			}
		}
		inverted[i] = 1 / row[i]
		for j := range i {
			by := -row[j] / row[i]
			for k, value := range inverse.Row(j)[:j+1] {
				inverted[k] += by * value
			}
		}
	}
	return inverse, nil
}

// reverse mirrors a lower triangle in the other diagonal, so that L·Lᵀ becomes Rᵀ·R with the inputs in the opposite order.
func (a *algebra) reverse(m cpukernels.Rows) {
	last := m.Count - 1
	a.pool.Each(ceilDiv(m.Count, lineFloats), func(band, _ int) {
		for k := range m.Count / 2 {
			for i := max(band*lineFloats, k); i < min((band+1)*lineFloats, last-k); i++ {
				here, there := &m.Data[i*m.Stride+k], &m.Data[(last-k)*m.Stride+last-i]
				*here, *there = *there, *here
			}
		}
	})
}
