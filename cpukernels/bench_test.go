package cpukernels_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

// BenchmarkMatMul runs one thread over more weights than the caches hold.
func BenchmarkMatMul(b *testing.B) {
	const outputs, inputs, copies = 5632, 2048, 16
	random := rand.New(rand.NewPCG(1, 1))
	source := normalRows(b, random, outputs, inputs)
	all := map[string]ck.Weights{"bf16-plain": whole(source, ck.BF16, 0)}
	for name, format := range formats {
		all[name] = whole(source, format, map[string]int{"int8": 128, "int4": 64}[name])
	}
	for i, name := range []string{"q4_k", "q2_k", "q5_0", "q6_k", "iq4_xs"} {
		layout := nestedLayouts[i]
		layout.Outputs, layout.Inputs = outputs, inputs
		all[name], _ = nested(random, layout, func() int { return random.IntN(16) })
	}
	for _, set := range ck.Supported() {
		for _, name := range slices.Sorted(maps.Keys(all)) {
			b.Run(set+"/"+name, func(b *testing.B) {
				pool, err := ck.New(ck.Options{Kernels: set})
				if err != nil {
					b.Fatal(err)
				}
				defer pool.Close()
				w := all[name]
				w.Plain = name == "bf16-plain"
				var matrices []*ck.Matrix
				for range copies {
					matrices = append(matrices, pack(b, pool, w))
				}
				for _, tokens := range []int{1, 2, 4, 8, 16, 256} {
					b.Run(fmt.Sprint(tokens), func(b *testing.B) {
						x, y := normalRows(b, random, tokens, inputs), guarded(b, tokens, outputs, outputs+16)
						b.SetBytes(matrices[0].Bytes())
						for i := 0; b.Loop(); i++ {
							pool.MatMul(y, x, matrices[i%copies], nil)
						}
						b.ReportMetric(2*outputs*inputs*float64(tokens*b.N)/b.Elapsed().Seconds()/1e9, "Gop/s")
					})
				}
			})
		}
	}
}

// BenchmarkRecurrence is one DeltaNet layer of Qwen3.5-35B-A3B.
func BenchmarkRecurrence(b *testing.B) {
	const tokens = 256
	random, c := rand.New(rand.NewPCG(1, 1)), ck.Recurrence{Heads: 32, Group: 2, KeySize: 128, ValueSize: 128}
	rows := func(width int) ck.Rows {
		x := normalRows(b, random, tokens, width+16)
		return ck.Rows{Data: x.Data, Width: width, Stride: x.Stride}
	}
	pool, err := ck.New(ck.Options{Threads: 1})
	if err != nil {
		b.Fatal(err)
	}
	defer pool.Close()
	r, byHead := pool.NewRoutine(false), make([]float32, c.Heads)
	defer r.Close()
	r.Recur(rows(4096), rows(2048), rows(2048), rows(4096), ck.Gates{Steps: rows(32), Betas: rows(32), LogRates: byHead, StepBiases: byHead}, c, 0, 0)
	cache := ck.Cache{Memory: newArena(b, int64(2*c.PageBytes())).Bytes(2 * c.PageBytes()), PageBytes: c.PageBytes(), Pages: []int32{-1, -1, 0, 1}}
	for b.Loop() {
		if err := r.Run(&ck.Step{Tokens: tokens, Spans: []ck.Span{{Count: tokens}}, Caches: []ck.Cache{cache}}, new(ck.Cost)); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tokens), "ns/token")
}
