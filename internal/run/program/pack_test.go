package program

import (
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/code"
)

// eachWeight packs what every rank holds, and reports each weight as the kernels see it.
func eachWeight(t *testing.T, pool *cpukernels.Pool, model *weights.Model, ranks int, see func(matrix autotp.Slice, row, column int, bits uint32)) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	plan, err := autotp.Derive(model.Graph, autotp.Options{Ranks: ranks})
	must(err)
	arena, err := cpukernels.NewArena(64 << 20)
	must(err)
	defer arena.Close()
	for rank := range ranks {
		listing, err := code.Lower(model, plan, rank, code.Options{})
		must(err)
		for _, p := range listing.Matrices {
			w, err := model.Weights(p.Matrix)
			must(err)
			packed, err := pool.Pack(arena, w)
			must(err)
			values, output := cpukernels.Rows{Data: make([]float32, w.Inputs), Count: 1, Width: w.Inputs, Stride: w.Inputs}, []int32{0}
			for _, part := range p.Parts {
				for _, run := range part.Rows {
					for row := run.From; row < run.To; row, output[0] = row+1, output[0]+1 {
						pool.Lookup(values, packed, output, 0)
						for i, value := range values.Data {
							see(part, row, part.Columns.From+i, math.Float32bits(value))
						}
					}
				}
			}
		}
	}
}

func TestQuantizedWeightsHaveTheSameBitsAtEveryRankCount(t *testing.T) {
	pool, err := cpukernels.New(cpukernels.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	precisions := []weights.Precision{{DType: "int8"}, {DType: "int4"}, {DType: "int4", GroupSize: 32, Symmetric: true}, {DType: "int4", GroupSize: 128}}
	for _, name := range []string{"llama-gqa", "gpt2", "bloom", "falcon-gqa", "mpt", "opt-projected", "mixtral"} {
		for _, precision := range precisions {
			t.Run(fmt.Sprint(name, precision), func(t *testing.T) {
				model, err := weights.Open(source.Model.Open, filepath.Join("../../../testdata/conformance/models", name), precision)
				if err != nil {
					t.Fatal(err)
				}
				defer model.Close()
				want := map[string][]uint32{}
				eachWeight(t, pool, model, 1, func(m autotp.Slice, row, column int, bits uint32) {
					if want[m.Tensor] == nil {
						want[m.Tensor] = make([]uint32, m.Height*m.Width)
					}
					want[m.Tensor][row*m.Width+column] = bits
				})
				for _, ranks := range []int{2, 3, 8} {
					eachWeight(t, pool, model, ranks, func(m autotp.Slice, row, column int, bits uint32) {
						if bits != want[m.Tensor][row*m.Width+column] {
							t.Fatalf("%s[%d, %d] differs on %d ranks", m.Tensor, row, column, ranks)
						}
					})
				}
			})
		}
	}
}
