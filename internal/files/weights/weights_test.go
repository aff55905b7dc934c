package weights_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/autotp"
	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

func open(t *testing.T, dir, dtype string, group int) *weights.Model {
	t.Helper()
	precision, err := weights.NewPrecision(dtype, group, false)
	if err != nil {
		t.Fatal(err)
	}
	model, err := weights.Open(source.Model.Open, dir, precision)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { model.Close() })
	return model
}

func matrix(model *weights.Model, module string) weights.Matrix {
	list := source.List(model.Graph)
	w := list[slices.IndexFunc(list, func(w source.Weight) bool { return strings.HasSuffix(w.Module.Name, module) })]
	return weights.Matrix{Parts: []autotp.Slice{w.Slice}, Role: model.Role(w.Node)}
}

func mixtral(kvHeads int) map[string]any {
	return map[string]any{
		"model_type": "mixtral", "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": kvHeads,
		"num_hidden_layers": 1, "vocab_size": 8, "num_local_experts": 4,
	}
}

// The expected formats are those of docs/quantization.md.
func TestEachRoleGetsItsFormat(t *testing.T) {
	type held struct {
		format ck.Format
		group  int
	}
	fewValues, manyValues := testweights.Model(t, mixtral(1)), testweights.Model(t, mixtral(4))
	for _, c := range []struct {
		dir, dtype string
		group      int
		want       map[string]held
	}{
		{fewValues, "int4", 0, map[string]held{"k_proj": {ck.Int4, 64}, "w2": {ck.Int4, 64}, "v_proj": {ck.Int8, 128}, "lm_head": {ck.Int8, 128}, "gate": {ck.F32, 0}}},
		{manyValues, "int4", 32, map[string]held{"v_proj": {ck.Int4, 32}, "embed_tokens": {ck.Int8, 128}}},
		{fewValues, "int8", 64, map[string]held{"v_proj": {ck.Int8, 64}, "lm_head": {ck.Int8, 64}, "gate": {ck.F32, 0}}},
		{fewValues, "auto", 0, map[string]held{"k_proj": {ck.F32, 0}, "lm_head": {ck.F32, 0}}},
		{"../quant/testdata/autogptq-symmetric", "int8", 0, map[string]held{"o_proj": {ck.Int8, 128}}},
	} {
		model := open(t, c.dir, c.dtype, c.group)
		for module, want := range c.want {
			if got := model.Layout(matrix(model, module)); (held{got.Format, got.Group}) != want {
				t.Errorf("%s in %s: got %+v, want %v", module, c.dtype, got, want)
			}
		}
	}
}

// SmolLM2-1.7B has this shape, and has to stay within 1,010 MB.
func TestCalibratedInt4ProtectsItsOutermostLayersWithinTheSameSize(t *testing.T) {
	dir := t.TempDir()
	config := `{"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_hidden_layers": 24,
		"vocab_size": 49152, "tie_word_embeddings": true}`
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	model, err := weights.Open(source.Model.Random, dir, weights.Precision{DType: "int4", Calibrated: true})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	for module, want := range map[string]ck.Layout{
		".2.self_attn.v_proj": {Format: ck.Int8, Group: 128}, ".3.self_attn.v_proj": {Format: ck.Int4, Group: 32, ShortGrids: true},
		".23.mlp.up_proj": {Format: ck.Int8, Group: 128}, ".23.mlp.down_proj": {Format: ck.Int8, Group: 128},
		".23.mlp.gate_proj": {Format: ck.Int4, Group: 32, ShortGrids: true}, ".22.mlp.down_proj": {Format: ck.Int4, Group: 32, ShortGrids: true},
	} {
		got := model.Layout(matrix(model, module))
		if got.Outputs, got.Inputs = 0, 0; got != want {
			t.Errorf("%s: got %+v, want %+v", module, got, want)
		}
	}
	var bytes int64
	for _, w := range source.List(model.Graph) {
		if w.Width == 0 {
			bytes += 4 * int64(w.Height)
		} else {
			bytes += model.Layout(weights.Matrix{Parts: []autotp.Slice{w.Slice}, Role: model.Role(w.Node)}).Bytes()
		}
	}
	if bytes > 1010e6 || bytes < 1000e6 {
		t.Errorf("the weights take %d bytes", bytes)
	}
}

func TestALargeScaleOfANormMakesItsChannelImportant(t *testing.T) {
	model := open(t, testweights.Model(t, mixtral(1), func(all map[string]testweights.Tensor) {
		scale := all["model.layers.0.input_layernorm.weight"].Values
		copy(scale, slices.Concat([]float32{6, 0.1}, slices.Repeat([]float32{2}, 62)))
	}), "int4", 0)
	w, err := model.Weights(matrix(model, "q_proj"))
	if err != nil || !w.Outliers || !slices.Equal(w.Importance[:3], []float32{9, 1, 1}) {
		t.Errorf("after the norm: %v, %v", w.Importance, err)
	}
	if w, err = model.Weights(matrix(model, "o_proj")); err != nil || w.Outliers || w.Importance != nil {
		t.Errorf("after attention: %v, %v", w.Importance, err)
	}
}

func TestPrecisionsAreSpelledAsInPyTorch(t *testing.T) {
	for given, want := range map[string]string{"torch.bfloat16": "bf16", "HALF": "fp16", "": "auto", "int3": ""} {
		if got, err := weights.NewPrecision(given, 0, false); got.DType != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v", given, got.DType, err)
		}
	}
	if _, err := weights.NewPrecision("int4", 48, false); err == nil {
		t.Error("a group of 48 passed")
	}
}
