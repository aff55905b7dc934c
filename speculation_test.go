package cleave_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testcuda"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

type order struct {
	prompt   cleave.Prompt
	decoding cleave.Decoding
}

// drawOrder has few distinct tokens in its prompt and a bias for them, so that lookups often stand.
func drawOrder(t *rapid.T, context int) order {
	total := rapid.IntRange(20, min(context, 140)).Draw(t, "length")
	newTokens := rapid.IntRange(1, min(total-1, 60)).Draw(t, "new tokens")
	d := cleave.Decoding{MaxNewTokens: newTokens, IgnoreEOS: rapid.Bool().Draw(t, "ignore EOS"), TopLogprobs: rapid.IntRange(0, 2).Draw(t, "top")}
	if rapid.Bool().Draw(t, "biased") {
		d.LogitBias = map[int]float64{5: 9, 6: 9}
	}
	if rapid.Bool().Draw(t, "sampled") {
		d.DoSample, d.Seed = true, new(rapid.Uint64().Draw(t, "seed"))
		d.Temperature, d.TopK, d.TopP = rapid.Float64Range(0.2, 1.5).Draw(t, "temperature"), rapid.IntRange(0, 5).Draw(t, "k"), rapid.SampledFrom([]float64{0.8, 1}).Draw(t, "p")
	}
	switch rapid.IntRange(0, 7).Draw(t, "rule") {
	case 4:
		d.RepetitionPenalty, d.FrequencyPenalty = 1.2, 0.1
	case 5:
		d.NoRepeatNGramSize = 5
	case 6:
		d.NumBeams, d.TopLogprobs = 2, 0
	}
	return order{cleave.Prompt{IDs: rapid.SliceOfN(rapid.IntRange(5, 7), total-newTokens, total-newTokens).Draw(t, "prompt")}, d}
}

// openGuessing makes the model its own draft, if the source takes one.
func openGuessing(t *testing.T, dir string, options cleave.Options, source string) *cleave.Model {
	if options.Speculate = source; source == "auto" || source == "draft" {
		options.DraftModel = dir
	}
	return open(t, dir, options)
}

func TestSpeculationChangesNoBit(t *testing.T) {
	for i, c := range []struct{ name, dtype string }{
		{"llama-gqa", "int4"}, {"phi3-longrope", "fp32"}, {"gpt2", "fp16"}, {"gemma4-e", "bf16"}, {"gpt-oss", "int8"}, {"qwen3_5", "bf16"},
		{"qwen3_5-moe", "int4"}, {"deepseek-v3", "bf16"}, {"glm4-moe", "fp32"}, {"granite-hybrid", "fp32"}, {"lfm2", "int8"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir, options := caseDir(c.name), cleave.Options{DType: c.dtype, Ranks: 1 + i%3, Threads: 1 + i%2, Speculate: "off"}
			plain, sources := open(t, dir, options), map[string]*cleave.Model{}
			for _, source := range []string{"auto", "lookup", "draft"} {
				sources[source] = openGuessing(t, dir, options, source)
			}
			if _, has := testmodel.ReadJSON[map[string]any](t, "testdata/conformance/guesser.json")[c.name]; has {
				sources["mtp"] = openGuessing(t, dir, options, "mtp")
			}
			requireSameAs(t, plain, sources, 12)
			for name, model := range sources {
				if stats := model.Stats(); name != "auto" && (stats.AcceptedTokens == 0 || stats.AcceptedTokens == stats.GuessedTokens && name != "draft") {
					t.Errorf("%s: %d of %d guesses stood, which tests too little", name, stats.AcceptedTokens, stats.GuessedTokens)
				}
			}
		})
	}
}

// requireSameAs runs batches of orders on each source, and each order alone on the plain model.
func requireSameAs(t *testing.T, plain *cleave.Model, sources map[string]*cleave.Model, batches int) {
	orders := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) order { return drawOrder(t, cmp.Or(plain.Info().Context, 1000)) }), 1, 3)
	for seed := range batches {
		var running sync.WaitGroup
		batch, wants := orders.Example(seed), []cleave.Completion{}
		for _, o := range batch {
			wants = append(wants, generate(t, plain, o.prompt, o.decoding))
		}
		for name, model := range sources {
			for i, o := range batch {
				running.Go(func() {
					got, err := model.Generate(t.Context(), o.prompt, o.decoding)
					if err != nil || !reflect.DeepEqual(got, wants[i]) {
						t.Errorf("%s, seed %d, %+v: got %v and %v, want %v", name, seed, o.decoding, got.IDs, err, wants[i].IDs)
					}
				})
			}
			running.Wait()
		}
	}
}

func TestAModelAsItsOwnDraftHalvesTheSteps(t *testing.T) {
	for _, name := range []string{"llama-gqa", "qwen3_5", "gemma3"} {
		dir := caseDir(name)
		prompt, model := cleave.Prompt{IDs: testmodel.ReadAnswers(t, dir).PromptIDs}, open(t, dir, cleave.Options{Ranks: 2, Speculate: "draft", DraftModel: dir})
		for _, sampled := range []bool{false, true} {
			got := generate(t, model, prompt, cleave.Decoding{MaxNewTokens: 40, IgnoreEOS: true, CountSteps: true, DoSample: sampled, Temperature: 0.7, Seed: new(uint64(1))})
			if len(got.IDs) != 40 || got.Steps == 0 || got.Steps > 22 {
				t.Errorf("%s: %d tokens took %d steps", name, len(got.IDs), got.Steps)
			}
		}
	}
}

func TestADraftMayHaveMoreOrFewerRowsOfPadding(t *testing.T) {
	withRows := func(rows int) string {
		dir, config := testmodel.Merge(t, tinyTokenizerDir), testmodel.ReadJSON[map[string]any](t, conformanceDir+"llama-gqa/config.json")
		config["vocab_size"] = rows
		testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), config)
		return dir
	}
	dir, options := withRows(1100), cleave.Options{RandomWeights: true, Ranks: 2, Speculate: "off"}
	prompt := cleave.Prompt{IDs: []int{1099, 3, 4}}
	decoding := cleave.Decoding{MaxNewTokens: 30, IgnoreEOS: true, RepetitionPenalty: 1.3, LogitBias: map[int]float64{1098: 1}}
	want := generate(t, open(t, dir, options), prompt, decoding)
	for _, rows := range []int{1024, 1300} {
		options.Speculate, options.DraftModel = "draft", withRows(rows)
		if got := generate(t, open(t, dir, options), prompt, decoding); !slices.Equal(got.IDs, want.IDs) {
			t.Errorf("with %d rows: got %v, want %v", rows, got.IDs, want.IDs)
		}
	}
}

func TestSpeculationRefusesWhatItCannotDo(t *testing.T) {
	llama := conformanceDir + "llama-gqa"
	otherWords := testmodel.Merge(t, llama)
	testmodel.WriteJSON(t, filepath.Join(otherWords, "tokenizer.json"), testmodel.ReadJSON[json.RawMessage](t, "internal/text/tokenizer/testdata/pipelines/llama2/tokenizer.json"))
	for want, c := range map[string]struct {
		dir     string
		options cleave.Options
		kind    error
	}{
		"want auto, off":      {llama, cleave.Options{Speculate: "eagle"}, cleave.ErrInvalidOption},
		"needs a draft model": {llama, cleave.Options{Speculate: "draft"}, cleave.ErrInvalidOption},
		`draft dtype "int3"`:  {llama, cleave.Options{DraftDType: "int3"}, cleave.ErrInvalidOption},
		"draft model: ":       {llama, cleave.Options{DraftModel: t.TempDir()}, cleave.ErrNotFound},
		"in the draft and":    {llama, cleave.Options{Tokenizer: tinyTokenizerDir, DraftModel: otherWords}, cleave.ErrInvalidOption},
		"no such layer":       {llama, cleave.Options{Speculate: "mtp"}, cleave.ErrUnsupported},
		"has no tensor mtp.":  {recentDir + "qwen3_5-text", cleave.Options{Speculate: "mtp"}, nil},
	} {
		if _, err := cleave.Open(t.Context(), c.dir, c.options); err == nil || c.kind != nil && !errors.Is(err, c.kind) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSpeculationFollowsAdaptersAndUpdates(t *testing.T) {
	for _, c := range []struct{ name, speculate string }{{"qwen3_5", "mtp"}, {"llama-gqa", "draft"}} {
		dir := caseDir(c.name)
		plain, model := open(t, dir, cleave.Options{Ranks: 2, Speculate: "off"}), openGuessing(t, dir, cleave.Options{Ranks: 2}, c.speculate)
		for _, change := range []func(*cleave.Model) error{
			func(m *cleave.Model) error { return m.LoadAdapter(t.Context(), "testdata/adapters/"+c.name) },
			func(m *cleave.Model) error { return m.Update(t.Context(), dir) },
			func(m *cleave.Model) error { return m.UnloadAdapter(t.Context()) },
		} {
			must(t, errors.Join(change(plain), change(model)))
			requireSameAs(t, plain, map[string]*cleave.Model{c.speculate: model}, 2)
		}
	}
}

// Past 256 tokens, a GPU splits a query's keys among blocks.
func TestCUDASpeculationChangesNoBit(t *testing.T) {
	testcuda.Use(t)
	for name, speculate := range map[string]string{"bloom": "draft", "glm4-moe": "mtp"} {
		dir := caseDir(name)
		plain := open(t, dir, cleave.Options{Device: "cuda", Speculate: "off"})
		model := openGuessing(t, dir, cleave.Options{Device: "cuda"}, speculate)
		prompt, decoding := cleave.Prompt{IDs: slices.Repeat([]int{5}, min(cmp.Or(plain.Info().Context, 1000)-12, 250))}, cleave.Decoding{MaxNewTokens: 12, IgnoreEOS: true}
		got, want := generate(t, model, prompt, decoding), generate(t, plain, prompt, decoding)
		if !slices.Equal(got.IDs, want.IDs) || !sameBits(got.Logprobs, want.Logprobs) || model.Stats().GuessedTokens == 0 {
			t.Errorf("%s: got %v, want %v", name, got.Logprobs, want.Logprobs)
		}
	}
}

func TestAGuessThatIsNotFiniteSpoilsNothing(t *testing.T) {
	config := testmodel.ReadJSON[map[string]any](t, conformanceDir+"llama-gqa/config.json")
	config["tie_word_embeddings"] = false
	const damaged = 9
	dir := testweights.Model(t, config, func(tensors map[string]testweights.Tensor) {
		embedding := tensors["model.embed_tokens.weight"]
		embedding.Values[damaged*embedding.Shape[1]] = float32(math.NaN())
	})
	// This draft guesses the damaged token about every other time.
	draft := testweights.Model(t, config, func(tensors map[string]testweights.Tensor) {
		head := tensors["lm_head.weight"]
		for i := range head.Shape[1] {
			head.Values[damaged*head.Shape[1]+i] *= 1000
		}
	})
	prompt, decoding := cleave.Prompt{IDs: slices.Repeat([]int{5, 6, 7}, 22)}, cleave.Decoding{MaxNewTokens: 20, IgnoreEOS: true}
	want := generate(t, open(t, dir, cleave.Options{Speculate: "off"}), prompt, decoding)
	model := open(t, dir, cleave.Options{Speculate: "draft", DraftModel: draft})
	if got := generate(t, model, prompt, decoding); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got.IDs, want.IDs)
	}
	decoding.LogitBias = map[int]float64{damaged: 100}
	if _, err := model.Generate(t.Context(), prompt, decoding); err == nil || !strings.Contains(err.Error(), "not finite") {
		t.Errorf("got %v once the damaged token stands", err)
	}
}
