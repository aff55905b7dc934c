package quant_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func forEachCheckpoint(t *testing.T, test func(t *testing.T, dir string)) {
	configs, _ := filepath.Glob("testdata/*/config.json")
	if len(configs) == 0 {
		t.Fatal("no checkpoints")
	}
	for _, config := range configs {
		dir := filepath.Dir(config)
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir) })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func score(t *testing.T, dir string, options cleave.Options, ids []int) ([]float32, cleave.Info) {
	t.Helper()
	options.Threads, options.Warn = 1, func(message string) { t.Error("warning:", message) }
	model, err := cleave.Open(t.Context(), dir, options)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	return must(model.Score(t.Context(), cleave.Prompt{IDs: ids})).Logprobs, model.Info()
}

func TestAgreesWithTheFormatsOwnTools(t *testing.T) {
	// Beyond fp32, the error is that of rounding activations to 8 bits. A wrong code or order gives over 1.
	// The same noise is 1.32 times as large over all 39 positions as without a router's five worst.
	const exact, trimmed, whole = 1e-3, 0.06, 0.06 * 1.32
	others := map[int][]string{2: {"bf16"}, 3: {"int8"}}
	forEachCheckpoint(t, func(t *testing.T, dir string) {
		want := testmodel.ReadAnswers(t, dir)
		for _, ranks := range []int{1, 2, 3, 8} {
			got, _ := score(t, dir, cleave.Options{DType: "fp32", Ranks: ranks}, want.IDs)
			if worst := testmodel.MaxError(got, want.Logprobs); worst > exact {
				t.Errorf("fp32 on %d ranks is off by %g", ranks, worst)
			}
			for _, dtype := range append([]string{"auto"}, others[ranks]...) {
				got, info := score(t, dir, cleave.Options{DType: dtype, Ranks: ranks}, want.IDs)
				if rms := want.RMS(got, want.Logprobs); rms > whole || want.Routed && rms > trimmed {
					t.Errorf("%s on %d ranks is off by %g", dtype, ranks, rms)
				}
				if dtype == "auto" && !strings.HasPrefix(info.DType, "int") {
					t.Errorf("auto runs as %s", info.DType)
				}
			}
		}
	})
}

// held returns the weights that a rank multiplies by.
func held(pool *cpukernels.Pool, model *weights.Model, slice autotp.Slice, role weights.Role) []float32 {
	w := must(model.Weights(weights.Matrix{Parts: []autotp.Slice{slice}, Role: role}))
	arena := must(cpukernels.NewArena(w.Bytes() + 4*int64(w.Inputs)))
	defer arena.Close()
	ids, width := make([]int32, w.Outputs), slice.Columns.Len()
	for i := range ids {
		ids[i] = int32(i)
	}
	rows := cpukernels.Rows{Data: make([]float32, w.Outputs*width), Count: w.Outputs, Width: width, Stride: width}
	pool.Lookup(rows, must(pool.Pack(arena, w)), ids, 0)
	return rows.Data
}

func TestStoredCodesAreKeptExactly(t *testing.T) {
	pool := must(cpukernels.New(cpukernels.Options{}))
	defer pool.Close()
	forEachCheckpoint(t, func(t *testing.T, dir string) {
		codes, floats := must(weights.Open(source.Model.Open, dir, weights.Precision{DType: "auto"})), must(weights.Open(source.Model.Open, dir, weights.Precision{DType: "fp32"}))
		defer codes.Close()
		defer floats.Close()
		const ranks = 3
		plan := must(autotp.Derive(codes.Graph, autotp.Options{Ranks: ranks}))
		for _, action := range plan.Actions {
			for rank := range ranks {
				for _, slice := range plan.Slices(action, rank) {
					rescaled := strings.HasSuffix(dir, "scaled-activation") && strings.Contains(slice.Tensor, "4h_to_h")
					if slice.Columns.Len() == 0 || slice.RowCount() == 0 || rescaled {
						continue
					}
					if role := codes.Role(action.Node); !slices.Equal(held(pool, codes, slice, role), held(pool, floats, slice, role)) {
						t.Errorf("%s differs on rank %d", slice.Tensor, rank)
					}
				}
			}
		}
	})
}

func TestTheConfigAloneBoundsTheMemory(t *testing.T) {
	forEachCheckpoint(t, func(t *testing.T, dir string) {
		auto := weights.Precision{DType: "auto"}
		described, opened := must(weights.Open(source.Model.Random, dir, auto)), must(weights.Open(source.Model.Open, dir, auto))
		defer opened.Close()
		if described.DType() != opened.DType() {
			t.Errorf("the config says %s and the files %s", described.DType(), opened.DType())
		}
		unknownOrder := strings.Contains(dir, "act-order") || strings.Contains(dir, "8-fused")
		for ranks := 1; ranks <= 5; ranks++ {
			for rank := range ranks {
				bound := must(code.Lower(described, must(autotp.Derive(described.Graph, autotp.Options{Ranks: ranks})), rank, code.Options{})).WeightBytes()
				actual := must(code.Lower(opened, must(autotp.Derive(opened.Graph, autotp.Options{Ranks: ranks})), rank, code.Options{})).WeightBytes()
				if bound < actual || bound > actual && !unknownOrder {
					t.Errorf("rank %d of %d: %d bytes planned and %d needed", rank, ranks, bound, actual)
				}
			}
		}
	})
}

func TestRandomWeightsFollowTheConfig(t *testing.T) {
	forEachCheckpoint(t, func(t *testing.T, dir string) {
		logprobs, info := score(t, dir, cleave.Options{RandomWeights: true, Ranks: 3}, []int{1, 2, 3})
		if !strings.HasPrefix(info.DType, "int") || !(logprobs[0] < 0) {
			t.Errorf("%s gave %v", info.DType, logprobs)
		}
	})
}
