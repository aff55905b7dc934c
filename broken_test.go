package cleave_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// everyKindOfFile is a model with shards, a tokenizer, generation settings and an adapter.
func everyKindOfFile(t *testing.T) string {
	dir := testmodel.Merge(t, conformanceDir+"llama-gqa", tinyTokenizerDir)
	for _, name := range []string{"adapter_config.json", "adapter_model.safetensors"} {
		data, err := os.ReadFile(filepath.Join("testdata/adapters/llama-gqa", name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	must(t, errors.Join(os.Remove(filepath.Join(dir, "expected.json")), os.Remove(filepath.Join(dir, "int4.json"))))
	testmodel.WriteJSON(t, filepath.Join(dir, "generation_config.json"), map[string]any{"max_new_tokens": 4, "repetition_penalty": 1.5})
	return dir
}

func completeByDefaults(t *testing.T, dir string, options cleave.Options) (cleave.Completion, error) {
	options.Ranks = 1
	model, err := cleave.Open(t.Context(), dir, options)
	if err != nil {
		return cleave.Completion{}, err
	}
	defer model.Close()
	return model.Generate(t.Context(), cleave.Prompt{Text: "the café"}, model.Defaults())
}

func rewriteFile(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, change(data), 0o600))
}

func requireRefusal(t *testing.T, err error, file, cause string) {
	t.Helper()
	if text := fmt.Sprint(err); !strings.Contains(text, file) || !strings.Contains(text, cause) || strings.Contains(text, "\n") {
		t.Errorf("got %v, want one line that names %s and %q", err, file, cause)
	}
}

func TestEveryBrokenFileIsNamed(t *testing.T) {
	replace := func(change func([]byte) []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) { rewriteFile(t, path, change) }
	}
	files, err := os.ReadDir(everyKindOfFile(t))
	must(t, err)
	for _, damage := range []struct {
		name, cause string
		apply       func(t *testing.T, path string)
	}{
		{"cut", "", replace(func(data []byte) []byte { return data[:len(data)/2] })},
		{"empty", "the file is empty", replace(func([]byte) []byte { return nil })},
		{"error page", "", replace(func([]byte) []byte { return []byte("<!DOCTYPE html>\n<p>Not found") })},
		{"pointer", "Git LFS", replace(func([]byte) []byte { return []byte("version https://git-lfs.github.com/spec/v1\n") })},
		{"huge", "bytes", func(t *testing.T, path string) { must(t, os.Truncate(path, 1<<30)) }},
		{"broken link", "../blobs/gone", func(t *testing.T, path string) {
			must(t, errors.Join(os.Remove(path), os.Symlink("../blobs/gone", path)))
		}},
	} {
		for _, file := range files {
			t.Run(damage.name+"/"+file.Name(), func(t *testing.T) {
				dir := everyKindOfFile(t)
				damage.apply(t, filepath.Join(dir, file.Name()))
				_, err := completeByDefaults(t, dir, cleave.Options{Adapter: dir})
				requireRefusal(t, err, file.Name(), damage.cause)
			})
		}
	}
}

// setKeys adds members at the end of a file's object, where they win.
func setKeys(t *testing.T, path, members string) {
	rewriteFile(t, path, func(data []byte) []byte {
		return fmt.Appendf(data[:bytes.LastIndexByte(data, '}')], ", %s}", members)
	})
}

func TestBadValuesAreNamedWithTheirFile(t *testing.T) {
	for _, c := range []struct{ file, members, cause string }{
		{"config.json", `"num_hidden_layers": 1000000000`, "num_hidden_layers"},
		{"config.json", `"num_attention_heads": 0`, "num_attention_heads"},
		{"config.json", `"vocab_size": -1`, "vocab_size"},
		{"config.json", `"vocab_size": 16777216`, "implies [16777216 96]"},
		{"config.json", `"num_hidden_layers": 1`, "has no place"},
		{"config.json", `"quantization_config": "gptq"`, "quantization_config: found a string, want an object"},
		{"generation_config.json", `"top_k": "5"`, "top_k: found a string, want a whole number"},
		{"generation_config.json", `"num_beams": 1000000000`, "num_beams 1000000000"},
		{"tokenizer_config.json", "\"eos_token\": \"caf\xe9\"", "not UTF-8"},
		{"model.safetensors.index.json", `"weight_map": {"a": "../model.safetensors"}`, "inside the model's folder"},
		{"model.safetensors.index.json", `"weight_map": {"a": "model-4.safetensors"}`, "is missing"},
		{"adapter_config.json", `"lora_alpha": NaN`, "lora_alpha"},
		{"adapter_config.json", `"alpha_pattern": {"q_proj": null}`, "q_proj"},
	} {
		dir := everyKindOfFile(t)
		setKeys(t, filepath.Join(dir, c.file), c.members)
		_, err := completeByDefaults(t, dir, cleave.Options{Adapter: dir})
		requireRefusal(t, err, c.file, c.cause)
	}
}

func TestGenerationSettingsThatDoNoHarm(t *testing.T) {
	dir := testmodel.Merge(t, conformanceDir+"llama-gqa")
	want := testmodel.ReadAnswers(t, dir)
	settings := `{"top_p": 7, "max_length": Infinity, "temperature": NaN, "eos_token_id": [null]}`
	must(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(settings), 0o600))
	model := open(t, dir, cleave.Options{Ranks: 1, DType: "fp32"})
	decoding := model.Defaults()
	decoding.TopP, decoding.MaxNewTokens = 1, len(want.Greedy)
	if got := generate(t, model, cleave.Prompt{IDs: want.PromptIDs}, decoding).IDs; !slices.Equal(got, want.Greedy) {
		t.Errorf("got %v, want %v", got, want.Greedy)
	}
}

func TestANaNInAVectorIsNamed(t *testing.T) {
	const source, norm = conformanceDir + "llama-gqa", "model.norm.weight"
	all := readTensors(t, source)
	binary.LittleEndian.PutUint32(all[norm].Data, math.MaxUint32)
	_, err := completeByDefaults(t, all.save(t, source), cleave.Options{})
	requireRefusal(t, err, "model.safetensors", norm+" has a NaN")
}

// The files are links in a read-only folder, as in the Hub's cache.
func TestFilesAsWindowsSavesThemGiveTheSameResult(t *testing.T) {
	clean := everyKindOfFile(t)
	want, err := completeByDefaults(t, clean, cleave.Options{Adapter: clean})
	must(t, err)
	for name, encode := range map[string]func(string) []byte{
		"UTF-8": func(text string) []byte { return []byte(text) },
		"UTF-16": func(text string) []byte {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text)))
			return data
		},
	} {
		blobs, dir := everyKindOfFile(t), filepath.Join(t.TempDir(), "mon modèle")
		must(t, os.Mkdir(dir, 0o700))
		files, err := os.ReadDir(blobs)
		must(t, err)
		for _, file := range files {
			path := filepath.Join(blobs, file.Name())
			if filepath.Ext(path) == ".json" {
				rewriteFile(t, path, func(data []byte) []byte {
					return encode(strings.ReplaceAll("\ufeff\n "+string(data)+"\n\n", "\n", "\r\n"))
				})
			}
			must(t, errors.Join(os.Chmod(path, 0o400), os.Symlink(path, filepath.Join(dir, file.Name()))))
		}
		must(t, os.Chmod(dir, 0o500))
		got, err := completeByDefaults(t, dir, cleave.Options{Adapter: dir})
		must(t, os.Chmod(dir, 0o700))
		if err != nil || !slices.Equal(got.Logprobs, want.Logprobs) || got.Text != want.Text {
			t.Errorf("%s: got %+v, %v, want %+v", name, got, err, want)
		}
	}
}

// asStateDict gives tensors the names and shapes that they have within transformers 5.
func (all tensors) asStateDict() tensors {
	renamer := strings.NewReplacer("block_sparse_moe", "mlp", "embed_out", "lm_head",
		".w1.", ".gate_proj.", ".w3.", ".up_proj.", ".w2.", ".down_proj.")
	renamed := tensors{}
	for name, tensor := range all {
		tensor.Name = renamer.Replace(name)
		renamed[tensor.Name] = tensor
	}
	for name := range renamed {
		scope, isFirst := strings.CutSuffix(name, ".0.gate_proj.weight")
		if !isFirst {
			continue
		}
		for stackName, layers := range map[string][]string{"gate_up_proj": {"gate_proj", "up_proj"}, "down_proj": {"down_proj"}} {
			stack := renamed[scope+".0."+layers[0]+".weight"]
			stack.Name, stack.Shape, stack.Data = scope+"."+stackName, []int{0, len(layers) * stack.Shape[0], stack.Shape[1]}, nil
			for ; renamed[fmt.Sprintf("%s.%d.%s.weight", scope, stack.Shape[0], layers[0])].Data != nil; stack.Shape[0]++ {
				for _, layer := range layers {
					part := fmt.Sprintf("%s.%d.%s.weight", scope, stack.Shape[0], layer)
					stack.Data = append(stack.Data, renamed[part].Data...)
					delete(renamed, part)
				}
			}
			renamed[stack.Name] = stack
		}
	}
	return renamed
}

func TestTheLayoutOfAStateDictLoadsAndUpdates(t *testing.T) {
	for _, name := range []string{"mixtral", "qwen3-moe-mixed", "gpt-neox"} {
		t.Run(name, func(t *testing.T) {
			source, options := conformanceDir+name, cleave.Options{Ranks: 3, DType: "fp32"}
			want, all := testmodel.ReadAnswers(t, source), readTensors(t, source)
			stateDict := all.asStateDict().save(t, source)
			requireExact(t, open(t, stateDict, options), want)

			updated := open(t, all.trained(t, 1, "").save(t, source), options)
			must(t, updated.Update(t.Context(), stateDict))
			requireExact(t, updated, want)

			quantized := filepath.Join(t.TempDir(), "out")
			options.DType, options.Symmetric = "int8", true
			must(t, cleave.Quantize(t.Context(), stateDict, quantized, options))
			if !sameBits(score(t, open(t, quantized, options), want.IDs), score(t, open(t, source, options), want.IDs)) {
				t.Error("the quantized checkpoint differs from the usual layout, quantized while loading")
			}
		})
	}
}
