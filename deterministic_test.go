package cleave_test

import (
	"flag"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func sameBits(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) })
}

// generateTogether sends all the prompts at once.
func generateTogether(t *testing.T, model *cleave.Model, prompts [][]int) []cleave.Completion {
	completions := make([]cleave.Completion, len(prompts))
	var running sync.WaitGroup
	for i, ids := range prompts {
		running.Go(func() {
			var err error
			if completions[i], err = model.Generate(t.Context(), cleave.Prompt{IDs: ids}, cleave.Decoding{MaxNewTokens: 3, IgnoreEOS: true}); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	return completions
}

func TestDeterministicBitsDependOnNothingButTheTokens(outer *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue {
		_ = checks.Value.Set("30")
		defer func() { _ = checks.Value.Set(checks.DefValue) }()
	}
	dir, reused := outer.TempDir(), int64(0)
	rapid.Check(outer, func(t *rapid.T) {
		config := drawConfig(t)
		testmodel.WriteJSON(outer, filepath.Join(dir, "config.json"), config)
		options := cleave.Options{Ranks: 1, Threads: 1, Deterministic: true}
		options.DType = rapid.SampledFrom([]string{"int4", "int8", "bf16", "fp16", "fp32"}).Draw(t, "dtype")
		plan, err := cleave.PlanModel(t.Context(), dir, options)
		if err != nil {
			t.Fatal(err)
		}
		writeWeights(outer, dir, plan.Ranks[0].Tensors, config["model_type"] == "gpt2")
		lone := open(outer, dir, options)
		defer lone.Close()
		options.Ranks, options.Threads = 8-rapid.IntRange(0, 7).Draw(t, "ranks below 8"), rapid.IntRange(1, 2).Draw(t, "threads")
		model := open(outer, dir, options)
		defer model.Close()

		token := rapid.IntRange(0, config["vocab_size"].(int)-1)
		long := rapid.SliceOfN(token, 65, 90).Draw(t, "a prompt longer than a page")
		prompts := append(rapid.SliceOfN(rapid.SliceOfN(token, 1, 90), 0, 3).Draw(t, "other prompts"), long)
		completions := generateTogether(outer, model, prompts)
		completions = append(completions, generateTogether(outer, model, [][]int{long})...) // from its cached prefix
		for i, got := range completions {
			ids := slices.Concat(got.PromptIDs, got.IDs)
			want := score(outer, lone, ids)
			if !sameBits(got.Logprobs, want[len(got.PromptIDs)-1:]) || i == 0 && !sameBits(score(outer, model, ids), want) {
				t.Fatalf("request %d differs from a lone rank's scores", i)
			}
		}
		reused += model.Stats().ReusedTokens
	})
	if reused == 0 {
		outer.Error("no request used a cached prefix")
	}
}

func TestDeterministicPlansOfEveryFamilyGiveALoneRanksBits(t *testing.T) {
	cases, err := os.ReadDir(conformanceDir)
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range cases {
		t.Run(c.Name(), func(t *testing.T) {
			dir, dtype := conformanceDir+c.Name(), []string{"int4", "bf16", "fp32"}[i%3]
			ids := testmodel.ReadAnswers(t, dir).IDs
			want := score(t, open(t, dir, cleave.Options{Ranks: 1, Threads: 1, DType: dtype}), ids)
			got := score(t, open(t, dir, cleave.Options{Ranks: 2 + i%7, Threads: 1, DType: dtype, Deterministic: true}), ids)
			if !sameBits(got, want) {
				t.Errorf("%s on %d ranks is off by up to %v", dtype, 2+i%7, testmodel.MaxError(got, want))
			}
		})
	}
}
