package rank

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/cache"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// guesses are a case of guesser.json.
type guesses struct {
	IDs      []int
	Given    int
	Logprobs []float32
}

// rate gives the guesser the model's features in three steps, of which the first wants no logits, and then its own.
func (g guesses) rate(t *testing.T, l *Leader) (logprobs []float32) {
	modelPages, guesserPages := cache.New(l.Info.Limits.Model.Cache), cache.New(l.Info.Limits.Guesser.Cache)
	text, shifted := cache.NewSequence(g.IDs), cache.NewSequence(g.IDs[1:])
	guess := func(pass backend.Pass, given ...int32) {
		step, first := &backend.Step{Pass: pass, Given: given}, shifted.Cached()
		guesserPages.Extend(&shifted, len(given), nil, step)
		for i := range given {
			step.Wanted = append(step.Wanted, int32(i))
		}
		rows, err := l.Run(step)
		if err != nil {
			t.Fatal(err)
		}
		for i := range rows.Count {
			_, logSum := l.Pool().LogSumExp(rows.Row(i))
			logprobs = append(logprobs, rows.Row(i)[g.IDs[first+i+2]]-float32(logSum))
		}
	}
	for i, count := range []int{g.Given - 5, 1, 4} {
		step, given := &backend.Step{Wanted: []int32{int32(count - 1)}[:min(i, 1)]}, []int32{}
		modelPages.Extend(&text, count, nil, step)
		if _, err := l.Run(step); err != nil {
			t.Fatal(err)
		}
		for row := range int32(count) {
			given = append(given, row)
		}
		guess(backend.GuesserPass, given...)
	}
	for last := int32(3); len(logprobs) < len(g.Logprobs); last = 0 {
		guess(backend.ChainedPass, last)
	}
	return logprobs
}

const conformanceDir = "../../../testdata/conformance/"

func TestAnOptionalGuesserLeavesRoomForTheContext(t *testing.T) {
	dir := testmodel.Merge(t, conformanceDir+"recent/glm4-moe")
	config := testmodel.ReadJSON[map[string]any](t, dir+"/config.json")
	config["max_position_embeddings"] = 1 << 22 // as many tokens as the largest cache has
	testmodel.WriteJSON(t, dir+"/config.json", config)
	exact := weights.Precision{DType: "fp32"}
	for maxContext, want := range map[int]bool{0: false, 1000: true} {
		t.Run(fmt.Sprint(maxContext), func(t *testing.T) {
			runtime.LockOSThread()
			l, err := Start(t.Context(), Options{
				Settings: Settings{Dir: dir, Precision: exact, Device: DeviceCPU, Kernels: "auto", Comm: CommAuto, Guesser: OptionalMTP, DraftPrecision: exact},
				Hooks:    Hooks{Warn: func(message string) { t.Error(message) }}, Ranks: 2, MaxContext: maxContext, Timeout: time.Minute,
			})
			if err != nil {
				t.Fatal(err)
			}
			defer l.Close()
			if got := l.Info.Limits.Guesser != nil; got != want {
				t.Errorf("loaded: %v, want %v", got, want)
			}
		})
	}
}

func TestMultiTokenPredictionMatchesItsReference(t *testing.T) {
	exact := weights.Precision{DType: "fp32"}
	for name, want := range testmodel.ReadJSON[map[string]guesses](t, conformanceDir+"guesser.json") {
		for _, ranks := range []int{1, 2, 3} {
			t.Run(fmt.Sprint(name, "/", ranks), func(t *testing.T) {
				runtime.LockOSThread()
				l, err := Start(t.Context(), Options{
					Settings: Settings{
						Dir: conformanceDir + "recent/" + name, Precision: exact, Device: DeviceCPU, Kernels: "auto", Comm: CommAuto, Deterministic: ranks == 3,
						Guesser: OptionalMTP, DraftPrecision: exact,
					},
					Hooks: Hooks{Warn: func(message string) { t.Error(message) }}, Ranks: ranks, Threads: 1 + ranks%2, Timeout: time.Minute,
				})
				if err != nil {
					t.Fatal(err)
				}
				defer l.Close()
				if off := testmodel.MaxError(want.rate(t, l), want.Logprobs); off > 1e-3 {
					t.Errorf("the guesser's log-probabilities are off by up to %v", off)
				}
			})
		}
	}
}
