package cpukernels_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

func TestMinifloatsMultiplyAsStored(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(8, 8))
		for _, layout := range []ck.Layout{
			{Format: ck.FP8, Outputs: 70, FirstInput: 171, Inputs: 603, Group: 128}, {Format: ck.FP8, Outputs: 5, Inputs: 137, Group: 256},
			{Format: ck.FP4, Outputs: 70, FirstInput: 41, Inputs: 203, Group: 32}, {Format: ck.FP4, Outputs: 3, Inputs: 4200, Group: 32},
		} {
			columns := layout.FirstInput + layout.Inputs
			source, weights := testweights.Minifloats(random, layout.Format, layout.Outputs, columns, layout.Group)
			bias := normalRows(t, random, 1, layout.Outputs).Data
			m := pack(t, pool, ck.Weights{Layout: layout, Sources: []ck.Source{source}, Columns: columns, Bias: bias})
			row := func(output int) []float32 { return weights[output*columns+layout.FirstInput:][:layout.Inputs] }
			held := unpacked(t, pool, m, layout.Outputs, layout.Inputs)
			for output := range layout.Outputs {
				if !slices.Equal(held.Row(output), row(output)) {
					t.Fatalf("%v: row %d has other weights", layout, output)
				}
			}
			x := exactActivations(t, random, 13, layout.Inputs)
			all := multiply(t, pool, m, x, layout.Outputs)
			for token := range x.Count {
				for output, got := range all.Row(token) {
					want := float64(bias[output])
					for input, weight := range row(output) {
						want += float64(weight) * float64(x.Row(token)[input])
					}
					requireClose(t, fmt.Sprint(layout), got, want, 1e-4)
				}
			}
			for x.Count = 1; x.Count <= 6; x.Count++ {
				if !slices.Equal(multiply(t, pool, m, x, layout.Outputs).Row(x.Count-1), all.Row(x.Count-1)) {
					t.Errorf("%v: a batch of %d gives other bits", layout, x.Count)
				}
			}
		}
	})
}

func TestFP4SumsDoNotSaturate(t *testing.T) {
	const inputs = 64
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		source := ck.Source{Format: ck.FP4, Data: slices.Repeat([]uint8{7}, inputs), Rows: 1, ColumnStride: 1, Scales: []float32{1, 1}}
		m := pack(t, pool, ck.Weights{Layout: ck.Layout{Format: ck.FP4, Outputs: 1, Inputs: inputs, Group: 32}, Sources: []ck.Source{source}, Columns: inputs})
		if got := multiply(t, pool, m, ck.Rows{Data: slices.Repeat([]float32{127}, inputs), Count: 1, Width: inputs, Stride: inputs}, 1).Data[0]; got != 6*127*inputs {
			t.Errorf("got %v", got)
		}
	})
}
