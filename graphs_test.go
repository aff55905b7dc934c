package cleave_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/testkit/testgraph"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

func init() {
	models.Register("test_low_rank", func(_ *models.Config, g *graph.Builder) *graph.Node { return testgraph.LowRank(g) })
	models.Register("test_random", func(c *models.Config, g *graph.Builder) *graph.Node {
		return testgraph.Random(g, uint64(c.Size("seed", 1)))
	})
}

// withWeights makes a model's folder from its config.
func withWeights(t *testing.T, config map[string]any) string {
	dir := t.TempDir()
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), config)
	stored, err := source.Random(dir)
	must(t, err)
	var header []checkpoint.Tensor
	var values []float32
	random := rand.New(rand.NewPCG(1, 2))
	for _, w := range source.List(stored.Describe().Graph) {
		tensor := checkpoint.Tensor{Name: w.Tensor, DType: checkpoint.F32, Shape: []int{w.Height, w.Width}}
		if w.Width == 0 {
			tensor.Shape = tensor.Shape[:1]
		} else if w.Transposed {
			slices.Reverse(tensor.Shape)
		}
		header = append(header, tensor)
		for range w.Height * max(w.Width, 1) {
			values = append(values, float32(random.NormFloat64()/math.Sqrt(float64(max(w.Width, 1)))))
		}
	}
	var file bytes.Buffer
	writer, err := checkpoint.NewWriter(&file, header)
	must(t, err)
	must(t, errors.Join(binary.Write(writer, binary.LittleEndian, values), writer.Close(), os.WriteFile(filepath.Join(dir, "model.safetensors"), file.Bytes(), 0o600)))
	return dir
}

func TestRandomGraphsGiveOneResultOnAnyRanks(t *testing.T) {
	prompt, decoding := cleave.Prompt{IDs: slices.Repeat([]int{1, 7, 2, 5, 3, 0, 4}, 19)}, cleave.Decoding{MaxNewTokens: 4, ScorePrompt: true}
	for seed := 1; seed <= 40; seed++ {
		dir := withWeights(t, map[string]any{"model_type": "test_random", "seed": seed})
		run := func(options cleave.Options) (tokens []int, logprobs []float32) {
			model := open(t, dir, options)
			defer model.Close()
			got := generate(t, model, prompt, decoding)
			return slices.Concat(got.PromptIDs, got.IDs), slices.Concat(got.PromptLogprobs, got.Logprobs)
		}
		tokens, want := run(cleave.Options{Ranks: 1, Threads: 1})
		if got := scoreOnce(t, dir, cleave.Options{Ranks: 1, Threads: 3}, tokens); !sameBits(got, want) {
			t.Errorf("seed %d: decoding differs from scoring by %v", seed, testmodel.MaxError(got, want))
		}
		if _, got := run(cleave.Options{Ranks: 2 + seed%8, Threads: 1 + seed%3}); testmodel.MaxError(got, want) > 1e-3 {
			t.Errorf("seed %d: several ranks are off by %v", seed, testmodel.MaxError(got, want))
		}
		if _, got := run(cleave.Options{Ranks: 2 + seed%4, Threads: 2, Deterministic: true}); !sameBits(got, want) {
			t.Errorf("seed %d: deterministic ranks are off by %v", seed, testmodel.MaxError(got, want))
		}
	}
}
