// Package testmodel helps tests with model folders and their reference answers.
package testmodel

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Answers are a conformance case's expected.json.
type Answers struct {
	IDs         []int              `json:"ids"`
	Logprobs    []float32          `json:"logprobs"`
	PromptIDs   []int              `json:"prompt_ids"`
	Greedy      []int              `json:"greedy"`
	Beam4       []int              `json:"beam4"`
	MaxRMSError map[string]float64 `json:"max_rms_error"`
	// FP32Error is how far the reference in fp32 is from Logprobs, where those come from fp64.
	FP32Error float64 `json:"fp32_error"`
	// Routed says that the model has a router.
	Routed bool `json:"-"`
}

// ReadAnswers reads the answers in a model's folder.
func ReadAnswers(t testing.TB, dir string) Answers {
	t.Helper()
	answers := ReadJSON[Answers](t, filepath.Join(dir, "expected.json"))
	path := filepath.Join(dir, "config.json")
	if _, err := os.Stat(path); err == nil { // an adapter's folder has none
		answers.Routed = ReadJSON[config](t, path).hasRouter()
	}
	return answers
}

// config is the part of a config.json that counts experts, under each family's name for them.
type config struct {
	Experts       int     `json:"num_experts"`
	LocalExperts  int     `json:"num_local_experts"`
	RoutedExperts int     `json:"n_routed_experts"`
	Text          *config `json:"text_config"`
}

func (c config) hasRouter() bool {
	if c.Text != nil {
		return c.Text.hasRouter()
	}
	return c.Experts+c.LocalExperts+c.RoutedExperts > 0
}

// ReadJSON decodes a file.
func ReadJSON[T any](t testing.TB, path string) T {
	t.Helper()
	var value T
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// WriteJSON encodes a file.
func WriteJSON(t testing.TB, path string, value any) {
	t.Helper()
	data, err := json.Marshal(value)
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Merge copies the files of some folders into a new one.
func Merge(t testing.TB, dirs ...string) string {
	t.Helper()
	merged := t.TempDir()
	for _, dir := range dirs {
		if err := os.CopyFS(merged, os.DirFS(dir)); err != nil {
			t.Fatal(err)
		}
	}
	return merged
}

// squaredErrors are sorted, and a NaN or a missing value counts as infinite.
func squaredErrors(got, want []float32) []float64 {
	errors := make([]float64, max(len(got), len(want)))
	for i := range errors {
		if errors[i] = math.Inf(1); len(got) == len(want) && !math.IsNaN(float64(got[i])) {
			errors[i] = math.Pow(float64(got[i]-want[i]), 2)
		}
	}
	slices.Sort(errors)
	return errors
}

// MaxError is the largest difference between two lists.
func MaxError(got, want []float32) float64 { return math.Sqrt(slices.Max(squaredErrors(got, want))) }

// RMS is the error between two lists of the model's log-probabilities. A router may pick another
// expert at a near tie, so a model with one is spared its five worst positions.
func (a Answers) RMS(got, want []float32) float64 {
	errors, sum := squaredErrors(got, want), 0.0
	if a.Routed {
		errors = errors[:len(errors)-5]
	}
	for _, squared := range errors {
		sum += squared
	}
	return math.Sqrt(sum / float64(len(errors)))
}
