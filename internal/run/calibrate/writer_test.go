package calibrate

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

func newWriter(t *testing.T, name string) writer {
	t.Helper()
	model, err := weights.Open(source.Model.Open, "../../../testdata/conformance/"+name, weights.Precision{DType: "fp32"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { model.Close() })
	w := writer{Job: Job{Model: model, Pool: newPool(t), Text: export.Text{Opening: []int{1}}, Progress: func(float64) {}, Warn: func(string) {}}, length: 70, batch: 2}
	if w.plan, err = autotp.Derive(model.Graph, autotp.Options{Ranks: 1}); err == nil {
		w.listing, err = code.Lower(model, w.plan, 0, code.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// A walk, which is held to the reference, has no steps and no pages to reuse.
func TestPassagesAreDrawnFromTheModelsOwnProbabilities(t *testing.T) {
	for _, name := range []string{"models/llama-gqa", "recent/qwen3_5", "recent/lfm2", "recent/gpt-oss", "recent/deepseek-v3"} {
		w := newWriter(t, name)
		passages, err := w.write(t.Context(), 3)
		if err != nil {
			t.Fatal(err)
		}
		w.Text.Windows = passages
		r, err := Start(t.Context(), w.Job)
		if err != nil {
			t.Fatal(err)
		}
		for range len(r.listing.Body) + len(r.listing.Tail) {
			if err := r.walk.Advance(func(int, *cpukernels.Weights) error { return nil }, func(int, backend.Matrix) {}); err != nil {
				t.Fatal(err)
			}
		}
		logits := r.walk.OnHost(r.listing.Logits)
		for i, got := range passages {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			want := []int{1, random.IntN(logits.Width)}
			for position := 1; position < w.length-1; position++ {
				want = append(want, w.Pool.NewChooser().Draw(logits.Row(i*w.length+position), 0, 1, 1, 0, random.Float64()))
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s, passage %d: got %v, want %v", name, i, got, want)
			}
		}
		r.Close()
	}
}

func TestLessMemoryGivesTheSamePassagesOrAWarning(t *testing.T) {
	w := newWriter(t, "models/llama-gqa")
	var warnings []string
	w.Warn, w.FreeMemory = func(message string) { warnings = append(warnings, message) }, math.MaxInt64
	want, err := w.passages(t.Context(), w.plan)
	if err != nil || len(want) == 0 {
		t.Fatal(len(want), err)
	}
	for w.FreeMemory = 8 << 20; len(warnings) == 0; w.FreeMemory /= 4 {
		got, err := w.passages(t.Context(), w.plan)
		if len(warnings) > 0 {
			want = nil
		}
		if err != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("with %d bytes: %d other passages, %v", w.FreeMemory, len(got), err)
		}
	}
	if !strings.Contains(warnings[0], "on the text alone") {
		t.Error(warnings)
	}
}

func TestWritingStopsWhenItIsCancelled(t *testing.T) {
	w, steps := newWriter(t, "models/llama-gqa"), 0
	ctx, cancel := context.WithCancel(t.Context())
	w.Progress = func(float64) { steps++; cancel() }
	if _, err := w.write(ctx, 4); !errors.Is(err, context.Canceled) || steps != 1 {
		t.Errorf("%v after %d steps", err, steps)
	}
}

func TestFivePassagesInSixKeepToProse(t *testing.T) {
	w := newWriter(t, "models/llama-gqa")
	w.Text.Prose, w.Text.Words = []int{3, 5, 8, 13, 21, 34}, []int{8, 21}
	passages, err := w.write(t.Context(), 7)
	if err != nil {
		t.Fatal(err)
	}
	within := func(ids, allowed []int) bool {
		return !slices.ContainsFunc(ids, func(id int) bool { return !slices.Contains(allowed, id) })
	}
	for i, ids := range passages {
		if prose := within(ids[1:4], w.Text.Words) && within(ids[4:], w.Text.Prose) && !within(ids[4:], w.Text.Words); prose == (i%6 == 0) {
			t.Errorf("passage %d is %v", i, ids)
		}
	}
}
