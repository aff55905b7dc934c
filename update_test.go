package cleave_test

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// tensors are dense, and in the Go heap.
type tensors map[string]checkpoint.Tensor

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readTensors(t *testing.T, dir string) tensors {
	files, err := checkpoint.Open(dir)
	must(t, err)
	defer files.Close()
	all := tensors{}
	for _, name := range files.Names() {
		tensor, _ := files.Tensor(name)
		tensor.Data = slices.Clone(tensor.Data)
		all[name] = tensor
	}
	return all
}

// writeFile overwrites a file in place.
func (all tensors) writeFile(t *testing.T, path string) {
	var file bytes.Buffer
	list := slices.Collect(maps.Values(all))
	writer, err := checkpoint.NewWriter(&file, list)
	must(t, err)
	for _, tensor := range list {
		_, err := writer.Write(tensor.Data)
		must(t, err)
	}
	must(t, os.WriteFile(path, file.Bytes(), 0o600))
}

// save writes a checkpoint folder, with the config of a model if one is named.
func (all tensors) save(t *testing.T, configFrom string) string {
	dir := t.TempDir()
	all.writeFile(t, filepath.Join(dir, "model.safetensors"))
	if configFrom != "" {
		testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), readConfig(t, configFrom, "config.json"))
	}
	return dir
}

func readConfig(t *testing.T, dir, name string) map[string]any {
	return testmodel.ReadJSON[map[string]any](t, filepath.Join(dir, name))
}

// trained returns the tensors whose names contain one of the parts, with other values.
func (all tensors) trained(t *testing.T, seed uint64, parts ...string) tensors {
	changed := tensors{}
	for name, tensor := range all {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) }) {
			random, size := rand.New(rand.NewPCG(seed, 0)), tensor.DType.Size()
			tensor.Data = slices.Clone(tensor.Data)
			for at := size - 2; at < len(tensor.Data); at += size {
				tensor.Data[at] = byte(random.Uint32()) // below the sign and the exponent's high bits
			}
			changed[name] = tensor
		}
	}
	if len(changed) == 0 {
		t.Fatalf("no tensor is named like %q", parts)
	}
	return changed
}

func TestUpdatesGiveTheBitsOfAFreshLoad(t *testing.T) {
	// Each step needs what an earlier one brought, or what the model was opened with.
	for name, steps := range map[string][][]string{
		"llama-gqa":        {{"k_proj"}, {"input_layernorm"}, {"q_proj", "down_proj"}, {""}, {"up_proj"}, {"norm"}, {"embed_tokens"}},
		"llama3-rope-tied": {{"embed_tokens"}, {"model.norm"}},
		"gpt2":             {{"c_attn.weight", "c_proj.weight", "wpe"}, {"c_proj.bias", "ln_1.bias"}, {"c_attn.bias"}},
		"falcon-gqa":       {{"query_key_value"}, {"ln_attn"}},
		"mixtral":          {{"experts.1.w1", "gate"}, {"experts.1.w3", "post_attention_layernorm"}},
		"qwen3_5":          {{"conv1d", "A_log"}, {"in_proj_a", "input_layernorm", "visual"}, {""}},
		"gpt-oss":          {{"gate_up_proj_bias", "sinks"}, {"experts.down_proj"}, {"post_attention_layernorm"}},
		"deepseek-v3":      {{"kv_b_proj", "e_score_correction_bias"}},
	} {
		for _, dtype := range []string{"bf16", "int4"} {
			t.Run(name+"/"+dtype, func(t *testing.T) {
				source, options := caseDir(name), cleave.Options{Ranks: 3, Threads: 1, DType: dtype}
				current, ids := readTensors(t, source), testmodel.ReadAnswers(t, source).IDs
				dir := current.save(t, source)
				model := open(t, dir, options)
				before := score(t, model, ids)
				for i, parts := range steps {
					must(t, os.RemoveAll(dir))
					changed := current.trained(t, uint64(i), parts...)
					dir = changed.save(t, source)
					must(t, model.Update(t.Context(), dir))
					must(t, os.Truncate(filepath.Join(dir, "model.safetensors"), 0))
					maps.Copy(current, changed)
					got := score(t, model, ids)
					if !sameBits(got, scoreOnce(t, current.save(t, source), options, ids)) || sameBits(got, before) {
						t.Fatalf("after updating %q", parts)
					}
					before = got
				}
			})
		}
	}
}

func TestABadUpdateLeavesTheOldWeightsServing(t *testing.T) {
	const source, head = conformanceDir + "llama-gqa", "lm_head.weight"
	base, ids := readTensors(t, source), testmodel.ReadAnswers(t, source).IDs
	options := cleave.Options{Ranks: 3, Threads: 1, DType: "int4"}
	model := open(t, source, options)
	want := score(t, model, ids)
	spoiled := func(name string, spoil func(*checkpoint.Tensor)) string {
		all := base.trained(t, 1, "")
		tensor := all[name]
		spoil(&tensor)
		all[tensor.Name] = tensor
		return all.save(t, "")
	}
	lastIsNaN := func(x *checkpoint.Tensor) { copy(x.Data[len(x.Data)-2:], []byte{0xff, 0x7f}) }
	lostShard := testmodel.Merge(t, source)
	must(t, os.Remove(filepath.Join(lostShard, "model-00002-of-00003.safetensors")))
	otherModel, config := base.save(t, ""), readConfig(t, source, "config.json")
	config["rope_theta"] = 5
	testmodel.WriteJSON(t, filepath.Join(otherModel, "config.json"), config)
	for cause, dir := range map[string]string{
		"name is empty":                 "",
		"no such file":                  filepath.Join(t.TempDir(), "absent"),
		"no weights":                    t.TempDir(),
		"none of the model's tensors":   tensors{}.save(t, ""),
		"model-00002-of-00003":          lostShard,
		"describes another model":       otherModel,
		head + " has shape [96 211]":    spoiled(head, func(x *checkpoint.Tensor) { x.Shape = []int{96, 211} }),
		head + " is I16":                spoiled(head, func(x *checkpoint.Tensor) { x.DType = checkpoint.I16 }),
		"lm_tail.weight has no place":   spoiled(head, func(x *checkpoint.Tensor) { x.Name = "lm_tail.weight" }),
		"model.norm.weight has a NaN":   spoiled("model.norm.weight", lastIsNaN),
		": tensor " + head + " has a N": spoiled(head, lastIsNaN), // which only the last rank reads
	} {
		if err := model.Update(t.Context(), dir); !errors.Is(err, cleave.ErrBadUpdate) || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
		if !sameBits(score(t, model, ids), want) {
			t.Fatalf("%s: the weights changed", cause)
		}
	}
	for _, dtype := range []string{"fp32", "fp16", "bf16"} {
		err := open(t, source, cleave.Options{Ranks: 2, Threads: 1, DType: dtype}).Update(t.Context(), spoiled(head, lastIsNaN))
		if !errors.Is(err, cleave.ErrBadUpdate) || !strings.Contains(err.Error(), head+" has a NaN") {
			t.Errorf("a NaN in %s: %v", dtype, err)
		}
	}
	// Nothing of the refused ones may come back when their neighbours are packed again.
	changed := base.trained(t, 2, "norm")
	must(t, model.Update(t.Context(), changed.save(t, "")))
	if maps.Copy(base, changed); !sameBits(score(t, model, ids), scoreOnce(t, base.save(t, source), options, ids)) {
		t.Error("a later update differs from a fresh load")
	}
	model.Close()
	if err := model.Update(t.Context(), source); !errors.Is(err, cleave.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestUpdateNoticesThatTheOpenedFilesWereOverwritten(t *testing.T) {
	const source = conformanceDir + "llama-gqa"
	base, ids, options := readTensors(t, source), testmodel.ReadAnswers(t, source).IDs, cleave.Options{Ranks: 2, Threads: 1}
	dir := base.save(t, source)
	model := open(t, dir, options)
	base.trained(t, 1, "q_proj").writeFile(t, filepath.Join(dir, "model.safetensors"))
	if err := model.Update(t.Context(), dir); !errors.Is(err, cleave.ErrBadUpdate) || !strings.Contains(err.Error(), "k_proj.weight too") {
		t.Errorf("got %v", err)
	}
	base.trained(t, 1, "").writeFile(t, filepath.Join(dir, "model.safetensors"))
	must(t, model.Update(t.Context(), dir))
	if !sameBits(score(t, model, ids), scoreOnce(t, dir, options, ids)) {
		t.Error("a whole update differs from a fresh load")
	}
}

func TestUpdateKeepsATieAndRefusesToBreakIt(t *testing.T) {
	const source, table = conformanceDir + "llama3-rope-tied", "model.embed_tokens.weight"
	base, ids, options := readTensors(t, source), testmodel.ReadAnswers(t, source).IDs, cleave.Options{Ranks: 2, Threads: 1}
	model, changed := open(t, source, options), base.trained(t, 1, table)
	head := changed[table]
	head.Name = "lm_head.weight"
	if err := model.Update(t.Context(), tensors{table: base[table], head.Name: head}.save(t, "")); !errors.Is(err, cleave.ErrBadUpdate) {
		t.Errorf("got %v", err)
	}
	must(t, model.Update(t.Context(), tensors{head.Name: head}.save(t, "")))
	if maps.Copy(base, changed); !sameBits(score(t, model, ids), scoreOnce(t, base.save(t, source), options, ids)) {
		t.Error("the head does not stand for the embedding")
	}
}

func TestARequestSeesOneSetOfWeights(t *testing.T) {
	const source = conformanceDir + "llama-gqa"
	options, decoding := cleave.Options{Ranks: 2, Threads: 1}, cleave.Decoding{MaxNewTokens: 6, IgnoreEOS: true}
	prompt := cleave.Prompt{IDs: slices.Repeat([]int{5, 9, 77}, 30)} // long enough to be cached
	dirs := []string{source, readTensors(t, source).trained(t, 1, "").save(t, source)}
	var want [2][]float32
	for i, dir := range dirs {
		want[i] = generate(t, open(t, dir, options), prompt, decoding).Logprobs
	}
	model := open(t, source, options)
	var clients sync.WaitGroup
	defer clients.Wait()
	for i := range 10 {
		clients.Go(func() {
			if got, err := model.Generate(t.Context(), prompt, decoding); !sameBits(got.Logprobs, want[0]) && !sameBits(got.Logprobs, want[1]) {
				t.Errorf("got %v, %v", got.Logprobs, err)
			}
		})
		must(t, model.Update(t.Context(), dirs[i%2]))
		if !sameBits(generate(t, model, prompt, decoding).Logprobs, want[i%2]) {
			t.Errorf("update %d did not reach the next request", i)
		}
	}
}

func TestUpdatesLeaveNoMappingsBehind(t *testing.T) {
	const source = conformanceDir + "llama-gqa"
	dir := readTensors(t, source).save(t, "")
	requireMapped := func(name string, want int) {
		t.Helper()
		mappings, err := os.ReadFile("/proc/self/maps")
		if must(t, err); strings.Count(string(mappings), name) != want {
			t.Errorf("want %d mappings of %s, got %d", want, name, strings.Count(string(mappings), name))
		}
	}
	spools := t.TempDir()
	t.Setenv("TMPDIR", spools)
	model := open(t, source, cleave.Options{Ranks: 1, Threads: 1, DType: "int4"})
	for range 5 {
		must(t, model.Update(t.Context(), dir))
	}
	requireMapped(dir, 0)
	requireMapped(spools, 1)
	model.Close()
	requireMapped(spools, 0)
}
