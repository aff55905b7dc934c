package cleave_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

const (
	convertedDir = "testdata/gguf/converted/"
	mixedGGUF    = "testdata/gguf/quantized/llama-mixed.gguf"
)

// ggufAnswers come from transformers on a file's weights, and from the tokenizer that went into it.
type ggufAnswers struct {
	IDs         []int
	Logprobs    []float32
	MaxRMSError float64 `json:"max_rms_error"`
	Texts       map[string][]int
}

func eachGGUF(t *testing.T, folder string, test func(t *testing.T, path string, want ggufAnswers)) {
	paths, _ := filepath.Glob("testdata/gguf/" + folder + "/*.gguf")
	if len(paths) == 0 {
		t.Fatal("no files")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			test(t, path, testmodel.ReadJSON[ggufAnswers](t, strings.TrimSuffix(path, "gguf")+"json"))
		})
	}
}

func TestGGUFOfEveryArchitectureGivesItsCheckpointsAnswers(t *testing.T) {
	eachGGUF(t, "converted", func(t *testing.T, path string, want ggufAnswers) {
		for _, ranks := range []int{1, 3} {
			if off := testmodel.MaxError(scoreOnce(t, path, cleave.Options{DType: "fp32", Ranks: ranks}, want.IDs), want.Logprobs); off > 1e-3 {
				t.Errorf("%d ranks: off by up to %v", ranks, off)
			}
		}
	})
}

func TestQuantizedGGUFRunsAsStored(t *testing.T) {
	eachGGUF(t, "quantized", func(t *testing.T, path string, want ggufAnswers) {
		exact := scoreOnce(t, path, cleave.Options{DType: "fp32", Ranks: 3}, want.IDs)
		if off := testmodel.MaxError(exact, want.Logprobs); off > 1e-3 {
			t.Errorf("fp32 is off by up to %v", off)
		}
		first := scoreOnce(t, path, cleave.Options{Deterministic: true}, want.IDs)
		for _, ranks := range []int{1, 2, 3, 8} {
			if off := (testmodel.Answers{}).RMS(scoreOnce(t, path, cleave.Options{Ranks: ranks}, want.IDs), want.Logprobs); off > want.MaxRMSError {
				t.Errorf("%d ranks: error %v over %v", ranks, off, want.MaxRMSError)
			}
			if !slices.Equal(scoreOnce(t, path, cleave.Options{Ranks: ranks, Deterministic: true}, want.IDs), first) {
				t.Errorf("%d deterministic ranks give other bits", ranks)
			}
		}
	})
}

func requireTexts(t *testing.T, model string, texts map[string][]int) {
	t.Helper()
	tokenizer, err := cleave.OpenTokenizer(t.Context(), model, cleave.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range texts {
		if got, err := tokenizer.Encode(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v and %v, want %v", text, got, err, want)
		}
	}
}

func TestGGUFTokenizersAreTheOriginalsAlsoOnceQuantizeHasWrittenThem(t *testing.T) {
	eachGGUF(t, "quantized", func(t *testing.T, path string, want ggufAnswers) {
		requireTexts(t, path, want.Texts)
		out := t.TempDir()
		if err := cleave.Quantize(t.Context(), convertedDir+"llama3-rope-tied.gguf", out, cleave.Options{Tokenizer: path}); err != nil {
			t.Fatal(err)
		}
		requireTexts(t, out, want.Texts)
	})
}

func TestAGGUFOfFloatsQuantizesAsItsCheckpointDoes(t *testing.T) {
	for _, name := range []string{"llama3-rope-tied", "qwen3_5"} {
		out, ids := t.TempDir(), testmodel.ReadAnswers(t, caseDir(name)).IDs
		if err := cleave.Quantize(t.Context(), convertedDir+name+".gguf", out, cleave.Options{}); err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(scoreOnce(t, out, cleave.Options{}, ids), scoreOnce(t, convertedDir+name+".gguf", cleave.Options{DType: "int4"}, ids)) {
			t.Errorf("%s: the written checkpoint has other bits", name)
		}
	}
	if err := cleave.Quantize(t.Context(), mixedGGUF, t.TempDir(), cleave.Options{}); !errors.Is(err, cleave.ErrUnsupported) {
		t.Errorf("quantizing again: %v", err)
	}
}

// changedGGUF is a copy of the mixed file with the first of some bytes replaced.
func changedGGUF(t *testing.T, name, old, replacement string) string {
	t.Helper()
	data, err := os.ReadFile(mixedGGUF)
	path := filepath.Join(t.TempDir(), name)
	if err == nil {
		err = os.WriteFile(path, bytes.Replace(data, []byte(old), []byte(replacement), 1), 0o600)
	}
	if err != nil || !bytes.Contains(data, []byte(old)) {
		t.Fatalf("cannot replace %q: %v", old, err)
	}
	return path
}

func TestAGGUFIsFoundByItsStartItsFolderOrItsType(t *testing.T) {
	dir := filepath.Dir(changedGGUF(t, "m-Q4_K_M.gguf", "", ""))
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), map[string]any{"model_type": "llama"})
	for _, name := range []string{dir, dir + ":q4_k_m", filepath.Dir(dir) + ":Q4_K_M", changedGGUF(t, "sha256-1", "", "")} {
		if info := open(t, name, cleave.Options{}).Info(); info.Vocabulary != 448 || !strings.HasPrefix(info.DType, "q") {
			t.Errorf("%s: got %+v", name, info)
		}
	}
	for _, name := range []string{dir + ":Q8_0", "models/missing.gguf"} {
		if _, err := cleave.Open(t.Context(), name, cleave.Options{}); !errors.Is(err, cleave.ErrNotFound) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatAGGUFCannotRunIsRefusedByName(t *testing.T) {
	const shape = "blk.0.attn_q.weight\x02\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00"
	for _, c := range []struct{ old, replacement, want string }{
		{"llama", "rwkv7", `general.architecture = "rwkv7" is not supported`},
		{shape + "\x0a", shape + "\x10", "IQ2_XXS, which is not supported; choose a file with only these: BF16"},
		{"blk.1.ffn_norm", "blk.1.ffn_nor_", "no tensor blk.1.ffn_norm.weight"},
		{"llama.block_count\x04\x00\x00\x00\x02", "llama.block_count\x04\x00\x00\x00\x00", "block_count"},
		{"llama.block_count\x04\x00\x00\x00\x02", "llama.block_count\x04\x00\x00\x00\x01", `"blk.1.attn_k.weight" has no place`},
		{"head_count_kv\x04\x00\x00\x00\x04", "head_count_kv\x04\x00\x00\x00\x02", "blk.0.attn_k.weight has the shape"},
	} {
		path := changedGGUF(t, "m.gguf", c.old, c.replacement)
		if _, err := cleave.Open(t.Context(), path, cleave.Options{}); !strings.Contains(fmt.Sprint(err), c.want) || !strings.Contains(fmt.Sprint(err), path) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAnAdapterOfTheCheckpointFitsItsGGUF(t *testing.T) {
	const adapter = "testdata/adapters/qwen3_5"
	want := testmodel.ReadAnswers(t, adapter)
	got := scoreOnce(t, convertedDir+"qwen3_5.gguf", cleave.Options{DType: "fp32", Ranks: 2, Adapter: adapter}, want.IDs)
	if off := testmodel.MaxError(got, want.Logprobs); off > 1e-3 {
		t.Errorf("off by up to %v", off)
	}
}
