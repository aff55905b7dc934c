package calibrate

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/cleave/cleave/cpukernels"
)

var errNotFinite = errors.New("its inputs are not finite on the calibration text")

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

// feedback returns what makes the quantizer keep a layer's results close on a sample. It is valid until the next call.
func (a *algebra) feedback(s sample, group int) (*cpukernels.Feedback, error) {
	inputs := roundUp(s.x.Width, group)
	squares, total := s.meanSquares(inputs), 0.0
	for _, square := range squares {
		total += square
	}
	if total-total != 0 {
		return nil, errNotFinite
	}
	order := largestFirst(squares, group)
	usual := cmp.Or(slices.Sorted(slices.Values(squares[:s.x.Width]))[s.x.Width/2], total/float64(inputs), 1)

	// The factoring runs from the last input to the first, on inputs that are scaled to a mean square of 1.
	reversed, sizes, share := make([]int, inputs), make([]float64, inputs), s.damping()
	for i := range reversed {
		reversed[i] = int(order[inputs-1-i])
		sizes[i] = math.Sqrt(1.002*squares[reversed[i]] + share*usual)
	}
	square, err := a.factor(s, cpukernels.Int8, reversed, sizes)
	if errors.Is(err, errIndefinite) {
		square, err = a.factor(s, cpukernels.F32, reversed, sizes)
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

// mostImportance keeps a group's sums within the range of a float.
const mostImportance = 1e8

// factor returns the Cholesky factor of the mean products of some inputs, each divided by its size, with ones on the
// diagonal. It is filled up to whole blocks. The rows that are no sinks are multiplied in a format.
func (a *algebra) factor(s sample, format cpukernels.Format, inputs []int, sizes []float64) (cpukernels.Rows, error) {
	size := roundUp(len(inputs), block)
	square := rowsIn(&a.square, size, size)
	// Rounding to bytes is faster, and usually far below the damping, but not for the huge activations of sinks.
	sinks := slices.DeleteFunc(slices.Clone(s.rows), func(r weightedRow) bool { return !r.sink })
	others := slices.DeleteFunc(slices.Clone(s.rows), func(r weightedRow) bool { return r.sink })
	err := a.addProducts(square, s, sinks, cpukernels.F32, inputs, sizes)
	if err == nil {
		err = a.addProducts(square, s, others, format, inputs, sizes)
	}
	if err != nil {
		return square, err
	}
	for i := range size {
		square.Row(i)[i] = 1
	}
	return square, a.cholesky(square)
}

// addProducts adds the part of some of a sample's rows, which it multiplies in a format.
func (a *algebra) addProducts(square cpukernels.Rows, s sample, all []weightedRow, format cpukernels.Format, inputs []int, sizes []float64) error {
	const tokensAtOnce, strip = 2048, 4 * block
	for rows := range slices.Chunk(all, tokensAtOnce) {
		byInput := rowsIn(&a.transposed, square.Count, len(rows))
		a.pool.Each(ceilDiv(len(rows), lineFloats), func(line, _ int) {
			some := rows[line*lineFloats : min((line+1)*lineFloats, len(rows))]
			var factors [lineFloats]float32
			for t, r := range some {
				factors[t] = float32(math.Sqrt(r.weight / float64(len(s.rows))))
			}
			for i, input := range inputs {
				to, by := byInput.Row(i)[line*lineFloats:], float32(1/sizes[i])
				for t := 0; t < len(some) && input < s.x.Width; t++ {
					to[t] = s.x.Data[some[t].row*s.x.Stride+input] * by * factors[t]
				}
			}
		})
		for first := 0; first < square.Count; first += strip {
			end := min(first+strip, square.Count)
			y := part(square, first, square.Count, first, end)
			if err := a.addProduct(y, part(byInput, first, square.Count, 0, len(rows)), part(byInput, first, end, 0, len(rows)), format, 1); err != nil {
				return err
			}
		}
	}
	return nil
}
