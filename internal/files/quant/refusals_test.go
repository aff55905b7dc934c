package quant_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestRefusesByName(t *testing.T) {
	group := func(text string) string {
		return `"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"g": {"targets": ["Linear"], ` + text + `}}`
	}
	const grid = `"weights": {"num_bits": 4, "group_size": 32}`
	for section, name := range map[string]string{
		`"quant_method": "bitsandbytes"`:                                         `quant_method "bitsandbytes"`,
		`"quant_method": "fp8", "fmt": "e5m2"`:                                   `fmt "e5m2"`,
		`"quant_method": "fp8", "weight_block_size": [128]`:                      "weight_block_size",
		`"load_in_8bit": true`:                                                   `quant_method`,
		`"quant_method": "gptq", "bits": 3`:                                      "bits 3",
		`"quant_method": "gptq", "bits": 4, "group_size": 0`:                     "group_size 0",
		`"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"`:       `"marlin"`,
		`"quant_method": "gptq", "bits": 4, "pack_dtype": "int16"`:               "pack_dtype",
		`"quant_method": "gptq", "bits": 4, "dynamic": {".*": {"bits": 2}}`:      `dynamic: ".*": bits 2`,
		`"quant_method": "awq", "version": "GEMV"`:                               `version "GEMV"`,
		`"quant_method": "awq", "bits": 8`:                                       "bits 8",
		group(`"weights": {"num_bits": 4, "type": "float"}`):                     `type "float"`,
		group(`"weights": {"num_bits": 2}`):                                      "num_bits 2",
		group(`"weights": {"strategy": "block", "block_structure": [128, 128]}`): `strategy "block"`,
		group(grid + `, "format": "marlin-24"`):                                  `format "marlin-24"`,
		group(grid + `, "input_activations": {"num_bits": 8, "dynamic": false}`): "input_activations",
		group(grid + `, "input_activations": {"num_bits": 4, "dynamic": true}`):  "input_activations",
		group(grid + `, "output_activations": {}`):                               "output_activations",
		group(grid) + `, "kv_cache_scheme": {"num_bits": 8}`:                     "kv_cache_scheme",
		group(grid) + `, "transform_config": {"config_groups": {}}`:              "transform_config",
		group(grid) + `, "sparsity_config": {"format": "sparse-24-bitmask"}`:     "sparsity_config",
	} {
		_, err := quant.Parse([]byte(`{"quantization_config": {` + section + `}}`))
		if !errors.Is(err, cleave.ErrUnsupported) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v, want a refusal of %s", section, err, name)
		}
	}
}

// FuzzConfig describes a layer by whatever config is accepted.
func FuzzConfig(f *testing.F) {
	for _, path := range must(filepath.Glob("testdata/*/config.json")) {
		f.Add(must(os.ReadFile(path)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := quant.Parse(data)
		if err != nil && strings.Contains(err.Error(), "\n") {
			t.Errorf("the error is not one line: %q", err)
		}
		if config == nil || err != nil {
			return
		}
		for kind := quant.Linear; kind <= quant.Embedding; kind++ {
			module := quant.Module{Name: "model.layers.0.mlp.down_proj", Kind: kind, Height: 40, Width: 136, AfterActivation: true}
			if matrix := config.Describe(module); matrix != nil {
				if layout := matrix.Layout(autotp.Range{From: 7, To: 100}); layout.Inputs < 93 {
					t.Errorf("93 inputs are laid out as %+v", layout)
				}
			}
		}
	})
}

func requireError(t *testing.T, dir, want string) {
	t.Helper()
	model, err := cleave.Open(t.Context(), dir, cleave.Options{Ranks: 1})
	if err == nil {
		model.Close()
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestConfigHasToFitTheTensors(t *testing.T) {
	for _, c := range []struct{ checkpoint, old, new, want string }{
		{"autogptq-symmetric", `"bits": 4`, `"bits": 8`, "q_proj.qweight has shape"},
		{"awq-experts", `"group_size": 32`, `"group_size": 64`, "q_proj.qzeros has shape"},
		{"awq-experts", `"quantization_config"`, `"other"`, "has no tensor"},
		{"compressed-mixed", `"symmetric": true`, `"symmetric": false`, "q_proj.weight_zero_point"},
		{"compressed-act-order", `"Linear"`, `"re:.*mlp"`, "no config group targets it"},
	} {
		dir := testmodel.Merge(t, "testdata/"+c.checkpoint)
		path := filepath.Join(dir, "config.json")
		if err := os.WriteFile(path, bytes.ReplaceAll(must(os.ReadFile(path)), []byte(c.old), []byte(c.new)), 0o600); err != nil {
			t.Fatal(err)
		}
		requireError(t, dir, c.want)
	}
}

func TestDamagedTensorsAreNamed(t *testing.T) {
	const layer = "model.layers.0.mlp.up_proj."
	for _, c := range []struct {
		checkpoint, part string
		start            []byte
		want             string
	}{
		{"gptqmodel-act-order", "scales", []byte{0, 0x7c}, "has a NaN or infinite scale"},
		{"autogptq-symmetric", "scales", []byte{0, 0xfe}, "has a NaN or infinite scale"},
		{"compressed-act-order", "weight_g_idx", []byte{9}, "names a group outside"},
	} {
		dir := testmodel.Merge(t, "testdata/"+c.checkpoint)
		files := must(checkpoint.Open(dir))
		tensor, _ := files.Tensor(layer + c.part)
		data := must(os.ReadFile(tensor.File))
		// Equal tensors, such as the orders of gate and up, all change.
		data = bytes.ReplaceAll(data, tensor.Data, append(c.start, tensor.Data[len(c.start):]...))
		files.Close()
		if err := os.WriteFile(tensor.File, data, 0o600); err != nil {
			t.Fatal(err)
		}
		requireError(t, dir, c.part+" "+c.want)
	}
}
