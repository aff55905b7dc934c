package cleave_test

import (
	"slices"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testgraph"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testweights"
	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

func init() {
	models.Register("test_low_rank", func(_ *models.Config, g *graph.Builder) *graph.Node { return testgraph.LowRank(g) })
	models.Register("test_random", func(c *models.Config, g *graph.Builder) *graph.Node {
		return testgraph.Random(g, uint64(c.Size("seed", 1)))
	})
}

func TestRandomGraphsGiveOneResultOnAnyRanks(t *testing.T) {
	prompt, decoding := cleave.Prompt{IDs: slices.Repeat([]int{1, 7, 2, 5, 3, 0, 4}, 19)}, cleave.Decoding{MaxNewTokens: 4, ScorePrompt: true}
	for seed := 1; seed <= 40; seed++ {
		dir := testweights.Model(t, map[string]any{"model_type": "test_random", "seed": seed})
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

func TestLowRankAttentionIsCutByHead(t *testing.T) {
	dir := testweights.Model(t, map[string]any{"model_type": "test_low_rank"})
	plan, err := cleave.PlanModel(t.Context(), dir, cleave.Options{Ranks: 4})
	must(t, err)
	collectives := 0
	for _, c := range plan.Collectives {
		collectives += c.Count
	}
	// The narrow layer fills a panel of 64 outputs, and the two norms have 24 and 64 weights.
	if plan.Ranks[3].QueryHeads != [2]int{24, 32} || collectives != 4 || plan.CopiedBytes != 4*(64*64+24+64) {
		t.Errorf("rank 3 has the heads %v, with %d collectives and %d bytes copied", plan.Ranks[3].QueryHeads, collectives, plan.CopiedBytes)
	}
	ids := []int{5, 99, 0, 42, 7}
	if off := testmodel.MaxError(scoreOnce(t, dir, cleave.Options{Ranks: 4}, ids), scoreOnce(t, dir, cleave.Options{Ranks: 1}, ids)); off > 1e-4 {
		t.Errorf("4 ranks are off by %v", off)
	}
}
