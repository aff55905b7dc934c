// Package testparrot writes a model that says given texts.
package testparrot

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

// Its tokens are the 256 bytes, and then these special ones.
var special = []string{"</s>", "<think>", "</think>", "<tool_call>", "</tool_call>"}

const eos, vocabulary, width, context = 256, 261, 18, 1024

// Write returns the folder of a GPT-2 whose next token depends only on the position. After a prompt of as many
// tokens as a key it says that key's text, and anywhere else EOS.
func Write(t testing.TB, template string, says map[int]string) string {
	t.Helper()
	dir, next := t.TempDir(), slices.Repeat([]int{eos}, context)
	for at, text := range says {
		for ; text != ""; at++ {
			id, length := int(text[0]), 1
			if i := slices.IndexFunc(special, func(s string) bool { return strings.HasPrefix(text, s) }); i >= 0 {
				id, length = eos+i, len(special[i])
			}
			next[at-1], text = id, text[length:]
		}
	}
	writeWeights(t, dir, next)
	writeTokenizer(t, dir)
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), map[string]any{
		"model_type": "gpt2", "n_embd": width, "n_inner": width, "n_head": 1, "n_layer": 1, "n_positions": context, "vocab_size": vocabulary, "eos_token_id": eos,
	})
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// codes gives each id its bits as signs, and their opposites, so that all have the same mean and length.
func codes(ids []int, size float32) testweights.Tensor {
	tensor := testweights.Tensor{Shape: []int{len(ids), width}}
	for _, id := range ids {
		for bit := range width / 2 {
			value := size * float32(2*(id>>bit&1)-1)
			tensor.Values = append(tensor.Values, value, -value)
		}
	}
	return tensor
}

// writeWeights leaves the one block all zeros, and lets a position drown its token.
func writeWeights(t testing.TB, dir string, next []int) {
	ids := make([]int, vocabulary)
	for id := range ids {
		ids[id] = id
	}
	filled := func(value float32, shape ...int) testweights.Tensor {
		count := 1
		for _, size := range shape {
			count *= size
		}
		return testweights.Tensor{Shape: shape, Values: slices.Repeat([]float32{value}, count)}
	}
	tensors := map[string]testweights.Tensor{"wte.weight": codes(ids, 1), "wpe.weight": codes(next, 1000)}
	for _, norm := range []string{"ln_f", "h.0.ln_1", "h.0.ln_2"} {
		tensors[norm+".weight"], tensors[norm+".bias"] = filled(8, width), filled(0, width)
	}
	for name, outputs := range map[string]int{"attn.c_attn": 3 * width, "attn.c_proj": width, "mlp.c_fc": width, "mlp.c_proj": width} {
		tensors["h.0."+name+".weight"], tensors["h.0."+name+".bias"] = filled(0, width, outputs), filled(0, outputs)
	}
	testweights.Write(t, filepath.Join(dir, "model.safetensors"), tensors)
}

func writeTokenizer(t testing.TB, dir string) {
	type object = map[string]any
	pieces, added := object{}, []object{}
	for b := range 256 {
		pieces[fmt.Sprintf("<0x%02X>", b)] = b
	}
	for i, text := range special {
		added = append(added, object{"id": eos + i, "content": text, "special": true})
	}
	testmodel.WriteJSON(t, filepath.Join(dir, "tokenizer.json"), object{
		"added_tokens": added, "decoder": object{"type": "ByteFallback"},
		"model": object{"type": "BPE", "vocab": pieces, "merges": []string{}, "byte_fallback": true},
	})
	testmodel.WriteJSON(t, filepath.Join(dir, "tokenizer_config.json"), object{"tokenizer_class": "PreTrainedTokenizerFast"})
}
