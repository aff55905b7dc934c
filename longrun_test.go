package cleave_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/run/engine"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

func TestACachedPrefixChangesNoBit(t *testing.T) {
	text := make([]int, 140)
	for i := range text {
		text[i] = 3 + i*i%101
	}
	for _, name := range []string{"llama-gqa", "mistral-window", "phi3-longrope", "bloom", "mixtral", "qwen3_5", "nemotron-h", "lfm2", "gemma4-e", "deepseek-v3"} {
		for _, options := range []cleave.Options{{DType: "fp32"}, {DType: "bf16", Ranks: 2}, {DType: "int4"}} {
			t.Run(name+"/"+options.DType, func(t *testing.T) {
				model, decoding := open(t, caseDir(name), options), cleave.Decoding{MaxNewTokens: 30, IgnoreEOS: true}
				// The second page is filled partly by prefill and partly by decode.
				first := generate(t, model, cleave.Prompt{IDs: text[:110]}, decoding)
				prompt := cleave.Prompt{IDs: slices.Concat(first.PromptIDs, first.IDs, text[:9])}
				got, want := generate(t, model, prompt, decoding), generate(t, open(t, caseDir(name), options), prompt, decoding)
				if reused := model.Stats().ReusedTokens; reused != 128 || !reflect.DeepEqual(got, want) {
					t.Errorf("with %d tokens reused: got %v, want %v", reused, got.Logprobs, want.Logprobs)
				}
			})
		}
	}
}

// holdings counts the process's goroutines, threads, open files and mappings.
func holdings(t *testing.T) [4]int {
	threads, _ := os.ReadDir("/proc/self/task")
	files, _ := os.ReadDir("/proc/self/fd")
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	return [4]int{runtime.NumGoroutine(), len(threads), len(files), bytes.Count(maps, []byte("\n"))}
}

func TestOpeningAndClosingLeaksNothing(t *testing.T) {
	cycle := func(times int) {
		for range times {
			model := open(t, conformanceDir+"llama-gqa", cleave.Options{Ranks: 2, Threads: 2})
			generate(t, model, cleave.Prompt{IDs: []int{1, 5}}, cleave.Decoding{MaxNewTokens: 1})
			model.Close()
		}
	}
	cycle(10)
	before := holdings(t)
	cycle(100)
	// The Go runtime and the C library keep some threads and their stacks; a leak adds at least 100.
	slack := [4]int{0, 20, 0, 80}
	for i, name := range []string{"goroutines", "threads", "files", "mappings"} {
		for deadline := time.Now().Add(10 * time.Second); holdings(t)[i] > before[i]+slack[i]; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s went from %d to %d", name, before[i], holdings(t)[i])
			}
		}
	}
	t.Log("goroutines, threads, files and mappings went from", before, "to", holdings(t))
}

func TestStatsCountTheCacheThatAttentionReads(t *testing.T) {
	dir := t.TempDir()
	// A token takes 2 layers × 2 KV heads × (a key and a value) × 16 features × 4 bytes.
	const tokenBytes = 512
	for window, tokens := range map[int]int64{100: 10 + 11 + 12, 4: 10 + 4 + 4} {
		testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), map[string]any{
			"model_type": "mistral", "hidden_size": 64, "intermediate_size": 8, "num_attention_heads": 4, "num_key_value_heads": 2,
			"num_hidden_layers": 2, "vocab_size": 8, "sliding_window": window,
		})
		model := open(t, dir, cleave.Options{Ranks: 1, DType: "fp32", RandomWeights: true})
		generate(t, model, cleave.Prompt{IDs: make([]int, 10)}, cleave.Decoding{MaxNewTokens: 3, IgnoreEOS: true})
		if got := model.Stats().CacheBytes; got != tokens*tokenBytes {
			t.Errorf("a window of %d: %d bytes, want %d", window, got, tokens*tokenBytes)
		}
	}
}

func TestAWindowGivesBackThePagesThatItHasPassed(t *testing.T) {
	dir := testweights.Model(t, map[string]any{
		"model_type": "qwen2", "hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 50,
		"num_hidden_layers": 2, "use_sliding_window": true, "sliding_window": 70, "max_window_layers": 0,
	})
	text := make([]int, 3000)
	for i := range text {
		text[i] = i * i % 47
	}
	model, held := open(t, dir, cleave.Options{Ranks: 2}), 0
	ctx := engine.WithObserver(t.Context(), func(engine.Output) { held = model.Stats().CacheTokens })
	got, err := model.Generate(ctx, cleave.Prompt{IDs: text}, cleave.Decoding{MaxNewTokens: 70, IgnoreEOS: true})
	must(t, err)
	if held == 0 || held > 3*64 {
		t.Errorf("a window of 70 holds room for %d tokens", held)
	}
	// Two such layers see the last 139 tokens, and a rotary embedding only their distances.
	want := score(t, model, slices.Concat(text[len(text)-139:], got.IDs))[138:]
	if off := testmodel.MaxError(got.Logprobs, want); off > 1e-3 {
		t.Errorf("after a long text the log-probabilities are off by %v", off)
	}
}

func TestALargeVocabularyLeavesTheBatchWhole(t *testing.T) {
	dir := t.TempDir()
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), map[string]any{
		"model_type": "llama", "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 262144,
	})
	// Every step reads the weights once. The first step has one beam, and the second 40.
	weightBytes := func(tokens, beams int) int64 {
		model := open(t, dir, cleave.Options{Ranks: 1, DType: "fp32", RandomWeights: true})
		generate(t, model, cleave.Prompt{IDs: []int{1}}, cleave.Decoding{MaxNewTokens: tokens, NumBeams: beams, IgnoreEOS: true})
		return model.Stats().WeightBytes
	}
	if one, got := weightBytes(1, 1), weightBytes(2, 40); got != 2*one {
		t.Errorf("40 beams took %d steps for 2 tokens", got/one)
	}
}
