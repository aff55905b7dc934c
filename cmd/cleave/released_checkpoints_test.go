package main

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cleave/cleave"
)

// releasedAnswers are what transformers makes of a checkpoint. Text is set if that has a tokenizer.
type releasedAnswers struct {
	DType, Text string
	IDs         []int
	Logprobs    []float64
}

func TestReleasedCheckpoints(t *testing.T) {
	paths, _ := filepath.Glob(releasedDir + "/checkpoints/*/*/expected.json")
	if len(paths) == 0 {
		t.Fatal("there are no checkpoints")
	}
	for _, path := range paths {
		dir := filepath.Dir(path)
		t.Run(filepath.Base(filepath.Dir(dir))+"/"+filepath.Base(dir), func(t *testing.T) {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := jsonLines[releasedAnswers](t, string(data))[0]
			if plan := jsonLines[cleave.Plan](t, succeed(t, "", "plan", "-m", dir, "--json"))[0]; plan.DType != want.DType {
				t.Errorf("it runs in %s, want %s", plan.DType, want.DType)
			}
			for _, ranks := range []string{"1", "3"} {
				if worst, _ := want.errors(t, dir, "fp32", ranks); worst > 1e-3 {
					t.Errorf("in fp32 on %s ranks, log-probabilities are off by up to %v", ranks, worst)
				}
				// The integer kernels round activations, which costs up to 0.1. Wrong codes cost over 1.
				if _, mean := want.errors(t, dir, "auto", ranks); mean > 0.2 {
					t.Errorf("as stored on %s ranks, log-probabilities are off by %v on average", ranks, mean)
				}
			}
		})
	}
}

// errors also fails on a warning, such as the one for a tensor that is left unread.
func (want releasedAnswers) errors(t *testing.T, dir, dtype, ranks string) (worst, mean float64) {
	t.Helper()
	input := want.Text
	if input == "" {
		input = "--ids=" + joinIDs(want.IDs)
	}
	got := jsonLines[releasedAnswers](t, succeed(t, "", "score", "-m", dir, "--dtype", dtype, "--ranks", ranks, "--json", input))[0]
	if !slices.Equal(got.IDs, want.IDs) || len(got.Logprobs) != len(want.Logprobs) {
		t.Fatalf("got %d log-probabilities of %v, want %d of %v", len(got.Logprobs), got.IDs, len(want.Logprobs), want.IDs)
	}
	for i, logprob := range want.Logprobs {
		off := math.Abs(got.Logprobs[i] - logprob)
		worst, mean = max(worst, off), mean+off/float64(len(want.Logprobs))
	}
	return worst, mean
}
