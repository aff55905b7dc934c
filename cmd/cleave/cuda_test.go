package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/bench"
	"github.com/cleave/cleave/internal/testkit/testcuda"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestCUDAInRankProcesses(t *testing.T) {
	testcuda.Use(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	want := testmodel.ReadAnswers(t, tinyModel("mpt-gqa"))
	generate := []string{"generate", "-m", tinyModel("mpt-gqa"), "--device", "cuda", "--dtype", "fp32", "--ranks", "2", "--json", "--ignore-eos",
		"--max-new-tokens", fmt.Sprint(len(want.Greedy)), "--ids", strings.Trim(strings.ReplaceAll(fmt.Sprint(want.PromptIDs), " ", ","), "[]")}
	for _, launcher := range [][]string{nil, {"launch", "--num_gpus", "2", "--", self}} {
		var got struct{ IDs []int }
		if err := json.Unmarshal([]byte(succeed(t, "", append(launcher, generate...)...)), &got); err != nil || !slices.Equal(got.IDs, want.Greedy) {
			t.Errorf("%v: got %v, want %v: %v", launcher, got.IDs, want.Greedy, err)
		}
	}
}

func TestCUDAInReportAndBench(t *testing.T) {
	testcuda.UseTestDriver(t)
	t.Setenv("CUDA_VISIBLE_DEVICES", "1")
	t.Setenv("CLEAVE_TEST_GPU_BYTES", fmt.Sprint(24<<20))
	if report := succeed(t, "", "report"); !strings.Contains(report, "Test card B, sm_80, 24.0 MiB") || strings.Contains(report, "card A") {
		t.Error(report)
	}
	var result bench.Result
	output := succeed(t, "", "bench", "-m", tinyModel("gpt2"), "--device", "cuda", "--prompt-tokens", "4", "--new-tokens", "2", "--rounds", "1", "--json")
	if err := json.Unmarshal([]byte(output), &result); err != nil || result.Kernels != "cuda sm_80" || result.DecodeBandwidthShare <= 0 || result.PeakOpsPerS != 0 {
		t.Error(output, err)
	}
}

func TestCUDAWithoutADriverFailsBeforeAnyDownload(t *testing.T) {
	t.Setenv("CLEAVE_CUDA_DRIVER", "/absent/libcuda.so.1")
	got := runCleave(t, "", "generate", "--device", "cuda", "Once")
	if got.status != 1 || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, "install NVIDIA's driver") {
		t.Errorf("%+v", got)
	}
	if got := runCleave(t, "", "generate", "--device", "tpu", "Once"); got.status != 2 {
		t.Errorf("%+v", got)
	}
}
