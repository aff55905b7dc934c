package cpukernels_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

var nestedLayouts = []ck.Layout{
	{Format: ck.Nested4, Group: 256, Block: 32}, {Format: ck.Nested4, Group: 256, Block: 16}, {Format: ck.Nested5, Group: 32, Block: 32},
	{Format: ck.Nested6, Group: 256, Block: 16}, {Format: ck.Table4, Group: 256, Block: 32},
}

var codeCounts = map[ck.Format]int{ck.Nested4: 16, ck.Nested5: 32, ck.Nested6: 64, ck.Table4: 16}

// nested returns weights with random grids, and what they are by the formats' definitions.
func nested(random *rand.Rand, layout ck.Layout, code func() int) (ck.Weights, []float32) {
	table := []int{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	columns := layout.FirstInput + layout.Inputs
	s, weights := ck.Source{Format: layout.Format, Rows: layout.Outputs, RowStride: columns, ColumnStride: 1}, []float32(nil)
	half := func() float32 { return float32(random.IntN(4095)-2047) / (1 << 24) }
	for i := range layout.Outputs * columns {
		if i%columns%layout.Group == 0 {
			s.Scales, s.Offsets = append(s.Scales, half()), append(s.Offsets, half())
		}
		if i%columns%layout.Block == 0 {
			s.ScaleFactors, s.OffsetFactors = append(s.ScaleFactors, int8(random.Int())), append(s.OffsetFactors, int8(random.Int()))
		}
		group, block, level := len(s.Scales)-1, len(s.ScaleFactors)-1, code()
		s.Data = append(s.Data, uint8(level))
		scale, offset := s.Scales[group]*float32(s.ScaleFactors[block]), s.Offsets[group]*float32(s.OffsetFactors[block])
		switch layout.Format {
		case ck.Nested6:
			level, offset = level-32, 0
		case ck.Table4:
			level, offset = table[level], 0
		}
		if i%columns >= layout.FirstInput {
			weights = append(weights, float32(scale*float32(level))-offset)
		}
	}
	return ck.Weights{Layout: layout, Sources: []ck.Source{s}, Columns: columns}, weights
}

func requireProduct(t *testing.T, w ck.Weights, weights []float32, x, y ck.Rows, tolerance float64) {
	t.Helper()
	requireRows(t, fmt.Sprint(w.Layout), y, tolerance, func(r int) []float64 {
		want := make([]float64, w.Outputs)
		for i, weight := range weights {
			want[i/w.Inputs] += float64(weight) * float64(x.Row(r)[i%w.Inputs])
		}
		for i, bias := range w.Bias {
			want[i] += float64(bias)
		}
		return want
	})
}

func TestNestedScalesMultiplyAsStoredAtEveryRowCount(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(9, 9))
		for _, layout := range nestedLayouts {
			for _, shape := range []struct{ outputs, first, inputs, rows int }{{70, 200, 105, 33}, {3, 0, 2100, 2}} {
				layout.Outputs, layout.FirstInput, layout.Inputs = shape.outputs, shape.first, shape.inputs
				w, weights := nested(random, layout, func() int { return random.IntN(codeCounts[layout.Format]) })
				w.Bias = normalRows(t, random, 1, layout.Outputs).Data
				m := pack(t, pool, w)
				for output, held := 0, unpacked(t, pool, m, layout.Outputs, layout.Inputs); output < layout.Outputs; output++ {
					if !slices.Equal(held.Row(output), weights[output*layout.Inputs:][:layout.Inputs]) {
						t.Fatalf("%v: row %d has other weights", layout, output)
					}
				}
				x := exactActivations(t, random, shape.rows+1, layout.Inputs)
				all := multiply(t, pool, m, x, layout.Outputs)
				requireProduct(t, w, weights, x, all, 2e-4)
				for x.Count = 1; x.Count <= shape.rows; x.Count++ {
					if !slices.Equal(multiply(t, pool, m, x, layout.Outputs).Row(x.Count-1), all.Row(x.Count-1)) {
						t.Fatalf("%v: a batch of %d gives other bits", layout, x.Count)
					}
				}
			}
		}
	})
}

func TestNestedSumsDoNotSaturateAndKeepOutliersApart(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(9, 1))
		for _, layout := range nestedLayouts {
			layout.Outputs, layout.Inputs = 2, 256
			w, weights := nested(random, layout, func() int { return codeCounts[layout.Format] - 1 })
			w.Outliers = true
			x := ck.Rows{Data: slices.Repeat([]float32{1}, 8*layout.Inputs), Count: 8, Width: layout.Inputs, Stride: layout.Inputs}
			x.Row(7)[40] = 300 // in 8 bits, the others of its block would be 0
			requireProduct(t, w, weights, x, multiply(t, pool, pack(t, pool, w), x, layout.Outputs), 1e-4)
		}
	})
}
