package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestQuantizeLeavesNothingWhenAWriteFails(t *testing.T) {
	parent := t.TempDir()
	to := filepath.Join(parent, "out")
	command := cleaveCommand(t, "quantize", "-m", tinyModel("llama-gqa"), "-o", to)
	// A limit on the size of files fails a write as a full disk does.
	limited := exec.Command("sh", append([]string{"-c", `ulimit -f 32; exec "$@"`, "sh"}, command.Args...)...)
	limited.Env = command.Env
	output, _ := limited.CombinedOutput()
	left, _ := os.ReadDir(parent)
	if limited.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), to+"/model.safetensors") || len(left) > 0 {
		t.Errorf("%v, leaving %v: %s", limited.ProcessState, left, output)
	}
	succeed(t, "", command.Args[1:]...)
	succeed(t, "", "score", "-m", to, "--ranks", "2", "--ids", "1,2,3")
}

func TestQuantizeUsage(t *testing.T) {
	for _, args := range [][]string{{}, {"-o", ""}, {"-o", t.TempDir(), "--dtype", "bf16"}} {
		if got := runCleave(t, "", append([]string{"quantize", "-m", tinyModel("opt")}, args...)...); got.status != 2 {
			t.Errorf("%v: status %d: %s", args, got.status, got.stderr)
		}
	}
}

func writeDeepSpeedConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ds.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsWinOverTheDeepSpeedConfig(t *testing.T) {
	config := writeDeepSpeedConfig(t, `{"mp_size": 3, "steps_per_print": 10, "bf16": {"enabled": true},
		"weight_quantization": {"quantized_initialization": {"num_bits": 4, "group_size": 32, "symmetric": true}}}`)
	score := []string{"score", "-m", tinyModel("llama-gqa"), "--ids", "5,9,2,7,100", "--json"}
	for flags, same := range map[string]string{
		"":                                  "--ranks 3 --dtype int4 --group-size 32 --symmetric",
		"--symmetric=false --group-size 64": "--ranks 3 --dtype int4",
		"--dtype auto --ranks 1":            "--ranks 1",
	} {
		got := runCleave(t, "", append(append(score, "--config", config), strings.Fields(flags)...)...)
		if want := succeed(t, "", append(score, strings.Fields(same)...)...); got.stdout != want {
			t.Errorf("with %q: got %s%s, want %s", flags, got.stdout, got.stderr, want)
		}
		if strings.Count(got.stderr, "steps_per_print") != 1 {
			t.Errorf("the unused key is not listed once: %s", got.stderr)
		}
	}
}

func TestMaxOutTokensCountsThePrompt(t *testing.T) {
	generate := []string{"generate", "-m", tinyModel("llama-gqa"), "--ids", "5,9,2", "--json", "--ignore-eos", "--config", writeDeepSpeedConfig(t, `{"max_out_tokens": 8}`)}
	for flags, want := range map[string]int{"--max-new-tokens 20": 5, "--max-length 12": 9, "--max-context 6": 3} {
		var got struct{ IDs []int }
		if err := json.Unmarshal([]byte(runCleave(t, "", append(generate, strings.Fields(flags)...)...).stdout), &got); err != nil || len(got.IDs) != want {
			t.Errorf("%s: %d tokens, want %d (%v)", flags, len(got.IDs), want, err)
		}
	}
}

func TestARefusedConfigExitsWithOne(t *testing.T) {
	got := runCleave(t, "", "plan", "-m", tinyModel("opt"), "--config", writeDeepSpeedConfig(t, `{"dtype": "fp8"}`))
	if got.status != 1 || !strings.Contains(got.stderr, `dtype "fp8"`) {
		t.Errorf("status %d: %s", got.status, got.stderr)
	}
}
