package tokenizer

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/files/gguf"
	"github.com/cleave/cleave/internal/testkit/testgguf"
)

func fromKeys(t *testing.T, own testgguf.Keys) (*Tokenizer, error) {
	t.Helper()
	keys := testgguf.Keys{}
	for key, value := range own {
		if !strings.HasPrefix(key, "general.") {
			key = ggufPrefix + key
		}
		keys[key] = value
	}
	file, err := gguf.Open(testgguf.Write(t, filepath.Join(t.TempDir(), "a.gguf"), keys))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	read, err := ReadGGUF(file.Metadata)
	if err != nil {
		return nil, err
	}
	return read.Tokenizer()
}

func TestEveryGGUFPipelineCompilesAndAnUnknownOneIsRefused(t *testing.T) {
	keys := testgguf.Keys{"model": "gpt2", "tokens": []string{"a", "b", "ab"}, "merges": []string{"a b"}}
	for name := range ggufPipelines {
		keys["pre"] = name
		tokenizer, err := fromKeys(t, keys)
		if err != nil {
			t.Fatal(name, err)
		}
		if ids, err := tokenizer.Encode("abb", true); err != nil || !slices.Equal(ids, []int{2, 1}) {
			t.Errorf("%s: got %v and %v", name, ids, err)
		}
	}
	keys["pre"] = "next-year"
	if _, err := fromKeys(t, keys); err == nil || !strings.Contains(err.Error(), `"next-year" is not supported`) {
		t.Error(err)
	}
}

// SentencePiece takes the leftmost of the pairs that score best, and llama.cpp puts a space after a control token too.
func TestGGUFPiecesMergeByScoreAndThenFromTheLeft(t *testing.T) {
	tokenizer, err := fromKeys(t, testgguf.Keys{
		"model": "llama", "tokens": []string{"<unk>", "<s>", "</s>", spaceMark, "a", "b", "c", "bc", "ab", "[PAD9]"},
		"scores": []float32{0, 0, 0, -5, -5, -5, -5, -1, -1, 0}, "token_type": []int32{2, 3, 3, 1, 1, 1, 1, 1, 1, 5},
	})
	if err != nil {
		t.Fatal(err)
	}
	if ids, err := tokenizer.Encode("abc</s>bc", true); err != nil || !slices.Equal(ids, []int{1, 3, 8, 6, 2, 3, 7}) {
		t.Errorf("got %v and %v", ids, err)
	}
	if text := tokenizer.Decode([]int{1, 3, 8, 9, 6}, true); text != "abc" {
		t.Errorf("got %q", text)
	}
}

func TestGGUFTokenizersGetWhatTheirFilesLeaveOutOrGetWrong(t *testing.T) {
	for text, c := range map[string]struct {
		keys testgguf.Keys
		want []int
	}{
		"a": {testgguf.Keys{
			"model": "gemma4", "tokens": []string{"a", "<bos>"}, "token_type": []int32{1, 3}, "merges": []string{}, "bos_token_id": uint32(1), "add_bos_token": false,
		}, []int{1, 0}},
		"ab": {testgguf.Keys{"general.architecture": "smollm3", "model": "gpt2", "pre": "smaug-bpe", "tokens": []string{"a", "b", "ab"}, "merges": []string{}}, []int{2}},
		"<|end|>\n": {testgguf.Keys{
			"general.name": "Phi 3.5 Mini", "model": "llama", "tokens": []string{"<unk>", "<s>", "<|end|>"}, "token_type": []int32{2, 3, 3},
		}, []int{1, 2}},
	} {
		tokenizer, err := fromKeys(t, c.keys)
		if err != nil {
			t.Fatal(err)
		}
		if ids, err := tokenizer.Encode(text, true); err != nil || !slices.Equal(ids, c.want) {
			t.Errorf("%q: got %v and %v", text, ids, err)
		}
	}
}
