package cpukernels_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

// TestMachineCode reaches tiles of every height with little arithmetic, and New adds each set's
// self-check. `make check-isa` runs it under an emulator, where eachSet's modelled sets are too slow.
func TestMachineCode(t *testing.T) {
	for _, name := range ck.Supported() {
		t.Run(name, func(t *testing.T) {
			pool := startSet(t, name, 1)
			requireSmallProducts(t, pool)
			requireSmallAttention(t, pool)
		})
	}
}

func requireSmallProducts(t *testing.T, pool *ck.Pool) {
	const outputs, inputs, tallest = 64, 192, 7
	random := rand.New(rand.NewPCG(8, 8))
	source, x := normalRows(t, random, outputs, inputs), exactActivations(t, random, tallest, inputs)
	for name, format := range formats {
		m := pack(t, pool, whole(source, format, 64))
		held := unpacked(t, pool, m, outputs, inputs)
		var want [tallest][outputs]float64
		for tokens := 1; tokens <= tallest; tokens++ {
			newest := x.Row(tokens - 1)
			for o := range outputs {
				for k, weight := range held.Row(o) {
					want[tokens-1][o] += float64(weight) * float64(newest[k])
				}
			}
			y := multiply(t, pool, m, ck.Rows{Data: x.Data, Count: tokens, Width: inputs, Stride: inputs}, outputs)
			requireRows(t, fmt.Sprint(name, " at height ", tokens), y, 5e-7*inputs, func(r int) []float64 { return want[r][:] })
		}
	}
}

func requireSmallAttention(t *testing.T, pool *ck.Pool) {
	const headSize, tokens = 80, 3 // a wide tile and a narrow one
	random := rand.New(rand.NewPCG(9, 9))
	for format, tolerance := range attentionTolerance {
		q, k, v := normalRows(t, random, tokens, 6*headSize), heldExactly(t, random, format, tokens, 1, headSize), heldExactly(t, random, format, tokens, 1, headSize)
		for heads := 1; heads <= 6; heads++ {
			a := ck.Attention{Format: format, HeadSize: headSize, Heads: heads, Group: heads, Scale: 0.1}
			requireAttention(t, a, attendInSteps(t, pool, a, q, k, v, 1), q, k, v, tolerance)
		}
	}
}

// TestModelsGiveTheBitsOfTheirInstructions holds each model to the machine code of its set, where that runs.
func TestModelsGiveTheBitsOfTheirInstructions(t *testing.T) {
	const outputs, inputs, tokens = 64, 130, 9
	results := func(t *testing.T, pool *ck.Pool) (all []float32) {
		random := rand.New(rand.NewPCG(10, 10))
		source, x := normalRows(t, random, outputs, inputs), normalRows(t, random, tokens, inputs)
		for _, format := range []ck.Format{ck.F16, ck.BF16, ck.Int8} {
			all = append(all, multiply(t, pool, pack(t, pool, whole(source, format, 64)), x, outputs).Data...)
		}
		for _, format := range []ck.Format{ck.F16, ck.Int8} {
			all = append(all, attendInSteps(t, pool, ck.Attention{Format: format, HeadSize: 40, Heads: 1, Group: 1, Scale: 0.1}, x, source, x, tokens).Data...)
		}
		return all
	}
	for _, name := range ck.Supported() {
		if models[name] == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			got, want := results(t, startModel(t, name)), results(t, startSet(t, name, 1))
			for i := range want {
				if got[i] != want[i] {
					t.Fatalf("number %d is %v in the model and %v in machine code", i, got[i], want[i])
				}
			}
		})
	}
}

// requireRows calls requireClose only on a miss, because t.Helper is slow under an emulator.
func requireRows(t *testing.T, what string, got ck.Rows, tolerance float64, wantRow func(r int) []float64) {
	t.Helper()
	for r := range got.Count {
		for i, want := range wantRow(r) {
			if off := float64(got.Row(r)[i]) - want; !(-tolerance <= off && off <= tolerance) {
				requireClose(t, what, got.Row(r)[i], want, tolerance)
			}
		}
	}
}
