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
			pool, err := ck.New(ck.Options{Kernels: name, Threads: 1, Warn: func(warning string) { t.Error(warning) }})
			if err != nil {
				t.Fatal(err)
			}
			defer pool.Close()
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
	q, k, v := normalRows(t, random, tokens, 6*headSize), exactActivations(t, random, tokens, headSize), exactActivations(t, random, tokens, headSize)
	for _, format := range []ck.Format{ck.F32, ck.F16} {
		for heads := 1; heads <= 6; heads++ {
			a := ck.Attention{Format: format, HeadSize: headSize, Heads: heads, Group: heads, Scale: 0.1}
			cache, y := make([]byte, a.PageBytes()), guarded(t, tokens, heads*headSize, heads*headSize)
			for at := range int32(tokens) {
				batch := ck.Batch{Spans: []ck.Span{{Row: at, Count: 1, Position: at}}, Pages: []int32{0}}
				pool.Attend(y, q, k, v, &a, cache, a.PageBytes(), batch)
			}
			requireRows(t, fmt.Sprint(a), y, 1e-5, func(position int) (want []float64) {
				for head := range heads {
					want = append(want, plainAttention(a, q, k, v, position, head)...)
				}
				return want
			})
		}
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
