package deepspeed

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func readText(t *testing.T, text string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ds.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func quantized(keys string) string {
	return `"weight_quantization": {"quantized_initialization": {` + keys + `}}`
}

func TestRead(t *testing.T) {
	for _, c := range []struct {
		keys string
		want Config
	}{
		{``, Config{}},
		{"// two sockets\n\"mp_size\": 2,\n", Config{Ranks: 2}},
		{`"fp16": {"enabled": true, "loss_scale": 0}, "optimizer": {"type": "Adam"}`, Config{DType: "fp16", Unused: []string{"fp16.loss_scale", "optimizer"}}},
		{`"bfloat16": {"enabled": "true"}, "fp16": {"enabled": false}`, Config{DType: "bf16"}},
		{`"bf16": {"enabled": "auto"}, "dtype": "auto", "tp": {"tp_size": "auto"}, "checkpoint": null`, Config{}},
		{`"dtype": "torch.half", "tp": {"tp_size": 2.0}, "max_tokens": "512", "kernel_inject": true`, Config{DType: "fp16", Ranks: 2, MaxTokens: 512}},
		{`"dtype": "int8", "fp16": {"enabled": true}, "mp_size": 4, "tensor_parallel": {"tp_size": 4}`, Config{DType: "int8", Ranks: 4}},
		{`"tensor_parallel": {"enabled": false, "tp_size": 4}`, Config{Ranks: 1, Unused: []string{"tensor_parallel.tp_size"}}},
		{`"bf16": {"enabled": true}, ` + quantized(`"num_bits": 4, "group_size": 64, "group_dim": 1, "symmetric": false`), Config{DType: "int4", GroupSize: 64}},
		{quantized(`"num_bits": 8, "symmetric": true`), Config{DType: "int8", Symmetric: true}},
		{`"bf16.enabled": true`, Config{Unused: []string{`"bf16.enabled"`}}},
	} {
		if got, err := readText(t, "\ufeff{\r\n"+c.keys+"}"); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v (%v), want %+v", c.keys, got, err, c.want)
		}
	}
}

func TestErrorsNameTheKey(t *testing.T) {
	for _, c := range [][2]string{
		{quantized(`"num_bits": 3`), "num_bits 3"},
		{quantized(`"num_bits": 4, "group_size": 48`), "group_size 48"},
		{quantized(`"num_bits": 4, "group_dim": 0`), "group_dim 0"},
		{quantized(`"num_bits": 4, "symmetric": "perhaps"`), "symmetric"},
		{quantized(`"group_size": 64`), "num_bits is missing"},
		{`"weight_quantization": {"post_init_quant": {"fc": {}}}`, "post_init_quant"},
		{`"bf16": true`, "bf16 is true"},
		{`"bf16": {"enabled": true}, "fp16": {"enabled": true}`, "both true"},
		{`"bf16": {"enabled": true}, "dtype": "fp32"`, "dtype is fp32"},
		{`"dtype": "fp8"`, `dtype "fp8"`},
		{`"mp_size": 2, "tp": {"tp_size": 4}`, "mp_size is 2"},
		{`"mp_size": 0`, "mp_size 0"},
		{`"max_out_tokens": 1.5`, "max_out_tokens 1.5"},
		{`"replace_with_kernel_inject": 3`, "replace_with_kernel_inject"},
		{`"checkpoint": "shards.json"`, "checkpoint"},
		{"\n\"mp_size\" 2", "line 2"},
		{`"mp_size": 2, "mp_size": 4`, "mp_size"},
	} {
		if _, err := readText(t, "{"+c[0]+"}"); err == nil || !strings.Contains(err.Error(), c[1]) || !strings.Contains(err.Error(), "ds.json") {
			t.Errorf("%s: got %v, want an error with %q", c[0], err, c[1])
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"dtype": "int8", /* c */ tp: {tp_size: 2,}, "weight_quantization": {"quantized_initialization": {"num_bits": 4}}, a: '''b'''}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := parse(data); err != nil && strings.Contains(err.Error(), "\n") {
			t.Errorf("the error is not one line: %q", err)
		}
	})
}
