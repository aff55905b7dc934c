package calibrate

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/cleave/cleave/cpukernels"
)

var errNotFinite = errors.New("its inputs are not finite on the calibration text")

// A sample is some rows of activations, and the factor by which each is multiplied.
type sample struct {
	x       cpukernels.Rows
	rows    []int
	factors []float32
}

// meanSquares has a zero for each input that only fills the last group.
func (s sample) meanSquares(inputs int) []float64 {
	squares := make([]float64, inputs)
	for t, row := range s.rows {
		for i, value := range s.x.Row(row) {
			scaled := float64(value) * float64(s.factors[t])
			squares[i] += scaled * scaled
		}
	}
	for i := range squares {
		squares[i] /= float64(len(s.rows))
	}
	return squares
}

// largestFirst orders the groups by their largest input, and the inputs within each. Those that come early have the
// most others to make up for them.
func largestFirst(squares []float64, group int) []int32 {
	order := make([]int32, len(squares))
	for i := range order {
		order[i] = int32(i)
	}
	larger := func(a, b int32) int { return cmp.Compare(squares[b], squares[a]) }
	groups := slices.Collect(slices.Chunk(order, group))
	for _, members := range groups {
		slices.SortStableFunc(members, larger)
	}
	slices.SortStableFunc(groups, func(a, b []int32) int { return larger(a[0], b[0]) })
	return slices.Concat(groups...)
}

// damping is the share of an ordinary input's mean square by which each one's is raised. It is large, because most of
// what inputs have in common in one text is gone in a text of another kind, and more so with few rows for each input.
func damping(rows, inputs int) float64 { return 1.5 + float64(inputs)/float64(rows) }

// feedback returns what makes the quantizer keep a layer's results close on a sample. It is nil for a sample
// of zeros, and valid until the next call.
func (a *algebra) feedback(s sample, group int) (*cpukernels.Feedback, error) {
	inputs := roundUp(s.x.Width, group)
	squares, total := s.meanSquares(inputs), 0.0
	for _, square := range squares {
		total += square
	}
	if len(s.rows) == 0 || total == 0 {
		return nil, nil
	} else if total-total != 0 {
		return nil, errNotFinite
	}
	order := largestFirst(squares, group)
	usual := cmp.Or(slices.Sorted(slices.Values(squares[:s.x.Width]))[s.x.Width/2], total/float64(inputs))

	// The factoring runs from the last input to the first, on inputs that are scaled to a mean square of 1.
	reversed, sizes, share := make([]int, inputs), make([]float64, inputs), damping(len(s.rows), s.x.Width)
	for i := range reversed {
		reversed[i] = int(order[inputs-1-i])
		square := squares[reversed[i]]
		sizes[i] = math.Sqrt(1.01*square + share*min(max(square, usual/4), 4*usual))
	}
	square, err := a.correlations(s, reversed, sizes)
	if err == nil {
		err = a.cholesky(square)
	}
	if err != nil {
		return nil, err
	}
	square.Count, square.Width = inputs, inputs
	a.reverse(square)
	slices.Reverse(sizes)
	a.pool.Each(inputs, func(i, _ int) {
		row := square.Row(i)
		own := float64(row[i]) * sizes[i]
		for k := range i {
			row[k] *= float32(sizes[k] / own)
		}
		row[i] = float32(min(own*own/usual, mostImportance))
	})
	return &cpukernels.Feedback{Order: order, Factor: square}, nil
}

// mostImportance leaves a float enough digits for the rest of a group.
const mostImportance = 1e4

// correlations returns the lower triangle of the mean products of some inputs, each divided by its size, with
// ones on the diagonal. It is filled up to whole blocks.
func (a *algebra) correlations(s sample, inputs []int, sizes []float64) (cpukernels.Rows, error) {
	const tokensAtOnce, strip = 2048, 4 * block
	size := roundUp(len(inputs), block)
	square := rowsIn(&a.square, size, size)
	for start := 0; start < len(s.rows); start += tokensAtOnce {
		rows := s.rows[start:min(start+tokensAtOnce, len(s.rows))]
		byInput := rowsIn(&a.transposed, size, len(rows))
		a.pool.Each(ceilDiv(len(rows), lineFloats), func(line, _ int) {
			some, factors := rows[line*lineFloats:min((line+1)*lineFloats, len(rows))], s.factors[start+line*lineFloats:]
			for i, input := range inputs {
				to, by := byInput.Row(i)[line*lineFloats:], float32(1/(sizes[i]*math.Sqrt(float64(len(s.rows)))))
				for t := 0; t < len(some) && input < s.x.Width; t++ {
					to[t] = s.x.Data[some[t]*s.x.Stride+input] * by * factors[t]
				}
			}
		})
		for first := 0; first < size; first += strip {
			end := min(first+strip, size)
			if err := a.addProduct(part(square, first, size, first, end), part(byInput, first, size, 0, len(rows)), part(byInput, first, end, 0, len(rows)), 1); err != nil {
				return square, err
			}
		}
	}
	for i := range size {
		square.Row(i)[i] = 1
	}
	return square, nil
}
