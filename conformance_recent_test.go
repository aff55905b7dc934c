package cleave_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// forEachRecentCase gives the cases rank counts in turn, as all pairs would take too long.
func forEachRecentCase(t *testing.T, test func(t *testing.T, dir string, ranks int)) {
	cases, err := os.ReadDir(recentDir)
	must(t, err)
	for i, c := range cases {
		t.Run(c.Name(), func(t *testing.T) { test(t, recentDir+c.Name(), []int{2, 3, 8}[i%3]) })
	}
}

// requireInt4OnItsOwnWeights holds the written checkpoint to the bits of quantizing while loading, and its
// int4 products to fp32's on the same codes.
func requireInt4OnItsOwnWeights(t *testing.T, dir string, options cleave.Options, answers testmodel.Answers) {
	to := t.TempDir()
	options.Symmetric = answers.Routed
	must(t, cleave.Quantize(t.Context(), dir, to, cleave.Options{DType: "int4", Symmetric: options.Symmetric, Kernels: options.Kernels}))
	got := scoreOnce(t, to, options, answers.IDs)
	if !sameBits(got, scoreOnce(t, dir, options, answers.IDs)) {
		t.Error("the written checkpoint differs from quantizing while loading")
	}
	if off := answers.RMS(got, scoreOnce(t, to, cleave.Options{DType: "fp32", Ranks: 1}, answers.IDs)); off > answers.MaxRMSError["int8"] {
		t.Errorf("int4 is off by %v from fp32 on its own weights", off)
	}
}

func TestConformanceOfRecentFamilies(t *testing.T) {
	forEachRecentCase(t, func(t *testing.T, dir string, ranks int) {
		conform(t, dir, cleave.Options{}, []string{"fp32"}, 1, ranks)
		conform(t, dir, cleave.Options{}, []string{"bf16", "int8", "int4"}, 1+ranks%3)

		ids, options := testmodel.ReadAnswers(t, dir).IDs, cleave.Options{Ranks: 1, Threads: 1}
		want := scoreOnce(t, dir, options, ids)
		if options.Ranks, options.Threads, options.Deterministic = 3, 2, true; !sameBits(scoreOnce(t, dir, options, ids), want) {
			t.Error("a deterministic plan differs from a lone rank")
		}
	})
}

// Three ranks split Mamba's groups and leave DeltaNet's key heads on two of them.
func TestConformanceOfRecurrentLayersOnAnyRanks(t *testing.T) {
	for _, name := range []string{"nemotron-h", "granite-hybrid-dense", "qwen3-next"} {
		t.Run(name, func(t *testing.T) { conform(t, recentDir+name, cleave.Options{}, []string{"fp32"}, 2, 3, 8) })
	}
}

func TestFP8AndMXFP4RunAsStored(t *testing.T) {
	for name, dtype := range map[string]string{
		"deepseek-v3-fp8": "fp8", "llama-fp8-channel": "fp8", "llama-fp8-tensor": "fp8", "llama-fp8-block": "fp8", "ministral3-fp8": "fp8", "gpt-oss-mxfp4": "mxfp4",
	} {
		for _, ranks := range []int{1, 3} {
			model, want := open(t, recentDir+name, cleave.Options{Ranks: ranks}), testmodel.ReadAnswers(t, recentDir+name)
			// MXFP4's products round their activations, as int8's do.
			limit := want.MaxRMSError[map[string]string{"fp8": "bf16", "mxfp4": "int8"}[dtype]]
			if off := want.RMS(score(t, model, want.IDs), want.Logprobs); off > limit || model.Info().DType != dtype {
				t.Errorf("%s on %d ranks runs in %s, with an error of %v", name, ranks, model.Info().DType, off)
			}
			model.Close()
		}
	}
}

func TestANaNAmongFP8CodesIsNamed(t *testing.T) {
	const source, name = recentDir + "llama-fp8-channel", "model.layers.1.mlp.up_proj.weight"
	all := readTensors(t, source)
	all[name].Data[100] = 0xff
	for _, dtype := range []string{"auto", "fp32"} {
		if _, err := cleave.Open(t.Context(), all.save(t, source), cleave.Options{DType: dtype}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", dtype, err)
		}
	}
}

func TestAMultimodalCheckpointNeedsOnlyItsLanguageModel(t *testing.T) {
	const source = recentDir + "gemma3"
	all, answers := readTensors(t, source), testmodel.ReadAnswers(t, source)
	options := cleave.Options{DType: "fp32", Ranks: 1}
	want := scoreOnce(t, source, options, answers.IDs)
	// As the Hub names them, and as transformers 5 does.
	for _, body := range []string{"language_model.model.", "model.language_model."} {
		text, shards := tensors{}, map[string]string{}
		for name, tensor := range all {
			rest, isText := strings.CutPrefix(name, "language_model.model.")
			if tensor.Name = body + rest; isText {
				text[tensor.Name], shards[tensor.Name] = tensor, "text.safetensors"
			} else {
				shards[name] = "absent.safetensors"
			}
		}
		dir := text.save(t, source)
		must(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "text.safetensors")))
		testmodel.WriteJSON(t, filepath.Join(dir, "model.safetensors.index.json"), map[string]any{"weight_map": shards})
		if len(text) == len(shards) || !sameBits(scoreOnce(t, dir, options, answers.IDs), want) {
			t.Errorf("the tensors under %s give another answer", body)
		}
	}
	stray := all[slices.Min(slices.Collect(maps.Keys(all)))]
	stray.Name = "language_model.model.layers.0.unknown.weight"
	all[stray.Name] = stray
	if _, err := cleave.Open(t.Context(), all.save(t, source), options); err == nil || !strings.Contains(err.Error(), stray.Name) {
		t.Errorf("an unknown tensor gave %v", err)
	}
}

func TestAWrappersTextConfigGivesTheEndOfText(t *testing.T) {
	dir, answers := testmodel.Merge(t, recentDir+"qwen3_5"), testmodel.ReadAnswers(t, recentDir+"qwen3_5")
	config := readConfig(t, dir, "config.json")
	config["text_config"].(map[string]any)["eos_token_id"] = answers.Greedy[0]
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), config)
	got := generate(t, open(t, dir, cleave.Options{DType: "fp32"}), cleave.Prompt{IDs: answers.PromptIDs}, cleave.Decoding{MaxNewTokens: 5})
	if !slices.Equal(got.IDs, answers.Greedy[:1]) {
		t.Errorf("got %v", got.IDs)
	}
}

func TestPlansGiveTheCacheOfASequence(t *testing.T) {
	const tokens, page = 256, 64
	for name, want := range map[string]int64{
		// 3 layers of a latent of 24 and a key of 8.
		"deepseek-v3": 3 * tokens * (24 + 8) * 4,
		// Of 7 layers, 2 full ones with a head of 32 keep all tokens, and 3 with a head of 16 a window of 12.
		"gemma4-e": (2*tokens*32 + 3*2*page*16) * 2 * 4,
		// 2 layers have a key of 12 and a value padded to 16, and 3 keep 2 inputs of 60 channels, padded to 128.
		"lfm2": (2*tokens*(12+16) + 3*128) * 4,
	} {
		plan, err := cleave.PlanModel(t.Context(), recentDir+name, cleave.Options{Ranks: 1, DType: "fp32", MaxContext: tokens})
		if must(t, err); plan.Ranks[0].CacheBytes != want {
			t.Errorf("%s: %d bytes, want %d", name, plan.Ranks[0].CacheBytes, want)
		}
	}
}

func TestPlansCountParametersAsPyTorchDoes(t *testing.T) {
	// transformers counts so many in these shapes.
	for shape, want := range map[string]int64{"gpt-oss-20b": 20_914_757_184, "qwen3.5-35b": 34_660_610_688, "deepseek-v3": 671_026_404_352} {
		plan, err := cleave.PlanModel(t.Context(), "bench/shapes/"+shape, cleave.Options{Ranks: 1})
		if must(t, err); plan.Parameters != want {
			t.Errorf("%s has %d", shape, plan.Parameters)
		}
	}
}
