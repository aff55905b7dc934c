package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// These are four jobs that DeepSpeed's users reported as broken, on tiny checkpoints of the same layouts.

// wantCloseScores runs a score command on the reference's ids, and holds it to the limit of a dtype.
func wantCloseScores(t *testing.T, want testmodel.Answers, dtype string, args ...string) {
	t.Helper()
	got := jsonLines[cleave.Scores](t, succeed(t, "", append(args, "--dtype", dtype, "--json", "--ids", joinIDs(want.IDs))...))
	if len(got) != 1 {
		t.Fatalf("got %d lines", len(got))
	}
	if off := want.RMS(got[0].Logprobs, want.Logprobs); off > want.MaxRMSError[dtype] {
		t.Errorf("%s: error %v over %v", dtype, off, want.MaxRMSError[dtype])
	}
}

// wantReferenceTokens runs a generate command on the reference's prompt.
func wantReferenceTokens(t *testing.T, prompt, want []int, args ...string) {
	t.Helper()
	if got := succeed(t, "", append(args, "--ids", joinIDs(prompt), "--ignore-eos", "--max-new-tokens", fmt.Sprint(len(want)))...); got != joinIDs(want)+"\n" {
		t.Errorf("%v: got %q, want %v", args, got, want)
	}
}

func TestBeamsFromBinFilesOnTwoBoundRanks(t *testing.T) {
	launched := func(args ...string) []string {
		return slices.Concat([]string{"launch", "--num_gpus", "2", "--bind_cores_to_rank", "--", os.Args[0]}, args)
	}
	for _, name := range []string{"mpt", "opt", "gptj"} { // mpt is sharded
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := tinyModel(name)
			want := testmodel.ReadAnswers(t, model)
			job := []string{"generate", "--model-id", model, "--tokenizer-id", tinyTokenizer, "--dtype", "bf16", "--num-beams", "4", "--max-new-tokens", "32", "Once upon a time"}
			if got, alone := succeed(t, "", launched(job...)...), succeed(t, "", append(job, "--ranks", "2")...); got != alone || strings.TrimSpace(got) == "" {
				t.Errorf("got %q, and without the launcher %q", got, alone)
			}
			wantCloseScores(t, want, "bf16", launched("score", "--model-id", model)...)
			wantReferenceTokens(t, want.PromptIDs, want.Beam4, launched("generate", "--model-id", model, "--dtype", "fp32", "--num-beams", "4")...)
		})
	}
}

func TestSamplingInInt8FromFP16Files(t *testing.T) {
	t.Parallel()
	model := []string{"-m", tinyModel("bloom"), "-t", tinyTokenizer, "--ranks", "2"}
	wantCloseScores(t, testmodel.ReadAnswers(t, model[1]), "int8", append([]string{"score"}, model...)...)

	model = append(model, "--dtype", "int8", "--json")
	got := jsonLines[cleave.Completion](t, succeed(t, "", append([]string{"generate", "--do-sample", "--seed", "1", "--ignore-eos", "--max-length", "100", "A short story:"}, model...)...))[0]
	all := slices.Concat(got.PromptIDs, got.IDs)
	scores := jsonLines[cleave.Scores](t, succeed(t, "", append([]string{"score", "--ids", joinIDs(all)}, model...)...))[0]
	if len(all) != 100 || !slices.Equal(got.Logprobs, scores.Logprobs[len(got.PromptIDs)-1:]) {
		t.Errorf("generated %+v, and scored %+v", got, scores)
	}
}

func TestGroupedQueriesInInt4OnOneRankAndOnEight(t *testing.T) {
	t.Parallel()
	model := tinyModel("llama-gqa")
	want := testmodel.ReadAnswers(t, model)
	for _, ranks := range []string{"1", "8"} {
		wantCloseScores(t, want, "int4", "score", "-m", model, "--ranks", ranks)
		wantReferenceTokens(t, want.PromptIDs, want.Greedy, "generate", "-m", model, "--ranks", ranks, "--dtype", "fp32")
		job := []string{"generate", "-m", model, "-t", tinyTokenizer, "--ranks", ranks, "--dtype", "int4", "--ignore-eos", "--json", "def fibonacci(n):"}
		if got := jsonLines[cleave.Completion](t, succeed(t, "", job...)); len(got) != 1 || len(got[0].IDs) != 20 {
			t.Errorf("%s ranks: got %+v", ranks, got)
		}
	}
}

const trainingConfig = `{
	"bf16": {"enabled": true},
	"train_micro_batch_size_per_gpu": 1,
	"weight_quantization": {"quantized_initialization": {"num_bits": 4, "group_size": 64, "group_dim": 1, "symmetric": false}},
	"zero_optimization": {"stage": 3, "zero_quantized_weights": true}
}`

func TestInt4FromWeightsThatKeepChanging(t *testing.T) {
	t.Parallel()
	model, config := tinyModel("llama-gqa"), writeDeepSpeedConfig(t, trainingConfig)
	job := []string{"generate", "-m", model, "--ids", "1", "--max-new-tokens", "20"}
	got, want := runCleave(t, "", append(job, "--config", config)...), succeed(t, "", append(job, "--dtype", "int4", "--group-size", "64")...)
	if got.status != 0 || got.stdout != want || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, "train_micro_batch_size_per_gpu, zero_optimization") {
		t.Errorf("got %+v, want %q", got, want)
	}

	// The server starts on other weights, so it can reach the reference only through the update.
	server := cleaveCommand(t, "serve", "-m", scrambled(t, model), "--config", config, "--ranks", "2", "--port", "0", "--update-dir", "../../testdata")
	url, _ := startServer(t, server)
	defer func() { _, _ = server.Process.Signal(syscall.SIGTERM), server.Wait() }()
	answers := testmodel.ReadAnswers(t, model)
	score := func() []float32 {
		type reply struct {
			Choices []struct {
				Logprobs struct {
					Values []float32 `json:"token_logprobs"`
				}
			}
		}
		body := post(t, url+"/v1/completions", `{"echo": true, "logprobs": 0, "max_tokens": 0, "prompt": [`+joinIDs(answers.IDs)+`]}`)
		return jsonLines[reply](t, body)[0].Choices[0].Logprobs.Values[1:]
	}
	before := answers.RMS(score(), answers.Logprobs)
	post(t, url+"/v1/weights/update", `{"path": "conformance/models/llama-gqa"}`)
	updated := score()
	if after, limit := answers.RMS(updated, answers.Logprobs), answers.MaxRMSError["int4"]; before <= limit || after > limit {
		t.Errorf("error %v before the update and %v after it, with a limit of %v", before, after, limit)
	}
	post(t, url+"/v1/adapter/load", `{"path": "adapters/llama-gqa"}`)
	adapted := score()
	post(t, url+"/v1/adapter/unload", "")
	if slices.Equal(adapted, updated) || !slices.Equal(score(), updated) {
		t.Error("the adapter changed nothing, or left a trace")
	}
}

func post(t *testing.T, url, body string) string {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: status %d, %v: %s", url, response.StatusCode, err, reply)
	}
	return string(reply)
}

// scrambled copies a model of 16-bit safetensors, with the sign of every third weight flipped.
func scrambled(t *testing.T, model string) string {
	dir := testmodel.Merge(t, model)
	paths, _ := filepath.Glob(filepath.Join(dir, "*.safetensors"))
	for _, path := range paths {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for i := 8 + int(binary.LittleEndian.Uint64(file)) + 1; i < len(file); i += 6 {
			file[i] ^= 0x80
		}
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
