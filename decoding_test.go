package cleave_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

type decodingCase struct {
	Config        map[string]any
	PromptIDs     []int `json:"prompt_ids"`
	IDs           []int
	Probabilities []float64
}

// eachDecodingCase opens the model with each case's settings as its generation_config.json.
func eachDecodingCase(t *testing.T, kind string, test func(*testing.T, *cleave.Model, decodingCase)) {
	dir := testmodel.Merge(t, conformanceDir+"llama-gqa", tinyTokenizerDir)
	for _, c := range testmodel.ReadJSON[map[string][]decodingCase](t, "testdata/decoding/expected.json")[kind] {
		t.Run("", func(t *testing.T) {
			testmodel.WriteJSON(t, filepath.Join(dir, "generation_config.json"), c.Config)
			test(t, open(t, dir, cleave.Options{DType: "fp32", Threads: 1}), c)
		})
	}
}

func TestDecodingFollowsTransformers(t *testing.T) {
	eachDecodingCase(t, "exact", func(t *testing.T, model *cleave.Model, c decodingCase) {
		got := generate(t, model, cleave.Prompt{IDs: c.PromptIDs}, model.Defaults())
		if !slices.Equal(got.IDs, c.IDs) {
			t.Fatalf("%v: got %v, want %v", c.Config, got.IDs, c.IDs)
		}
		if scored := score(t, model, slices.Concat(c.PromptIDs, c.IDs)); !slices.Equal(got.Logprobs, scored[len(c.PromptIDs)-1:]) {
			t.Errorf("%v: generated and scored log-probabilities differ", c.Config)
		}
		for _, stop := range model.Defaults().Stop {
			if strings.Contains(got.Text, stop) {
				t.Errorf("the text %q has the stop string %q", got.Text, stop)
			}
		}
	})
}

func TestSamplingFollowsTransformers(t *testing.T) {
	const draws = 3000
	eachDecodingCase(t, "sampled", func(t *testing.T, model *cleave.Model, c decodingCase) {
		counts := make([]float64, len(c.Probabilities))
		for seed := range uint64(draws) {
			decoding := model.Defaults()
			decoding.Seed = &seed
			counts[generate(t, model, cleave.Prompt{IDs: c.PromptIDs}, decoding).IDs[0]]++
		}
		for id, p := range c.Probabilities {
			want := p * draws
			if p == 0 && counts[id] > 0 || want > 12 && counts[id] == 0 || math.Abs(counts[id]-want) > 4*math.Sqrt(want)+2 {
				t.Errorf("%v: token %d came %v times, want about %.1f", c.Config, id, counts[id], want)
			}
		}
	})
}

func TestConcurrentRequestsGiveWhatTheyGiveAlone(t *testing.T) {
	model := open(t, conformanceDir+"bloom", cleave.Options{Ranks: 3, Threads: 2, Tokenizer: tinyTokenizerDir})
	var requests sync.WaitGroup
	var runs []func()
	for i := range uint64(24) {
		prompt := cleave.Prompt{Text: strings.Repeat("the cat sat ", 1+int(i*i%90))}
		decoding := cleave.Decoding{MaxNewTokens: 5 + 7*int(i%11), NumBeams: int(i % 4), DoSample: i%3 == 0, Temperature: 1, Seed: &i}
		want := generate(t, model, prompt, decoding)
		runs = append(runs, func() {
			got, err := model.Generate(t.Context(), prompt, decoding)
			if err != nil || !slices.Equal(got.IDs, want.IDs) || !slices.Equal(got.Logprobs, want.Logprobs) || got.Text != want.Text {
				t.Errorf("request %d: got %v and %v, want %v", i, got.IDs, err, want.IDs)
			}
		})
	}
	for _, run := range runs {
		requests.Go(run)
	}
	requests.Wait()
}

func TestStreamedTextIsWholeAndEndsBeforeAStopString(t *testing.T) {
	model := open(t, conformanceDir+"bloom", cleave.Options{Tokenizer: tinyTokenizerDir})
	prompt, decoding := cleave.Prompt{Text: "once"}, cleave.Decoding{MaxNewTokens: 300, IgnoreEOS: true, DoSample: true, Temperature: 3, Seed: new(uint64(1))}
	text := []rune(generate(t, model, prompt, decoding).Text)
	at := 100 + slices.IndexFunc(text[100:], func(r rune) bool { return r < utf8.RuneSelf })
	decoding.Stop = []string{string(text[at : at+6]), string(text[20:24]) + "never"}
	want, _, _ := strings.Cut(string(text), decoding.Stop[0])
	var got, finish string
	for piece, err := range model.Stream(t.Context(), prompt, decoding) {
		if got, finish = got+piece.Text, piece.FinishReason; err != nil || !utf8.ValidString(piece.Text) {
			t.Fatalf("got %q and %v", piece.Text, err)
		}
	}
	if got != want || finish != "stop" {
		t.Errorf("got %q (%s), want %q", got, finish, want)
	}
}

func TestLengthLimits(t *testing.T) {
	model := open(t, conformanceDir+"gpt2", cleave.Options{})
	prompt := cleave.Prompt{IDs: []int{5, 6, 7}}
	for want, decoding := range map[int]cleave.Decoding{20: {}, 7: {MaxLength: 10}, 4: {MaxLength: 10, MaxNewTokens: 4}, 93: {MaxNewTokens: math.MaxInt}} {
		decoding.IgnoreEOS = true
		if got := generate(t, model, prompt, decoding); len(got.IDs) != want || got.FinishReason != "length" {
			t.Errorf("%+v: %d tokens (%s), want %d", decoding, len(got.IDs), got.FinishReason, want)
		}
	}
}

func TestErrorsCanBeToldApart(t *testing.T) {
	dir := testmodel.Merge(t, conformanceDir+"gpt2")
	testmodel.WriteJSON(t, filepath.Join(dir, "generation_config.json"), json.RawMessage(`{"typical_p": 0.5, "top_k": 50.0}`))
	model, one := open(t, dir, cleave.Options{Ranks: 2}), cleave.Prompt{IDs: []int{1}}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	failure := func(_ any, err error) error { return err }
	for want, got := range map[error]error{
		cleave.ErrNotFound:      failure(cleave.Open(t.Context(), "./nowhere", cleave.Options{})),
		cleave.ErrNoTokenizer:   failure(model.Score(t.Context(), cleave.Prompt{Text: "text"})),
		cleave.ErrTooLong:       failure(model.Generate(t.Context(), cleave.Prompt{IDs: make([]int, 96)}, cleave.Decoding{})),
		cleave.ErrInvalidPrompt: failure(model.Generate(t.Context(), cleave.Prompt{IDs: []int{-1}}, cleave.Decoding{})),
		cleave.ErrInvalidOption: failure(model.Generate(t.Context(), one, cleave.Decoding{Temperature: math.NaN()})),
		cleave.ErrUnsupported:   failure(model.Generate(t.Context(), one, cleave.Decoding{DoSample: true, Temperature: 1})),
		context.Canceled:        failure(model.Generate(cancelled, one, cleave.Decoding{})),
	} {
		if !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestALoneLaunchedTaskStartsItsOwnRanks(t *testing.T) {
	for name, value := range map[string]string{"SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"} {
		t.Setenv(name, value)
	}
	if info := open(t, conformanceDir+"gpt2", cleave.Options{Ranks: 2}).Info(); info.Ranks != 2 {
		t.Errorf("got %+v", info)
	}
}

func TestCloseFailsOpenRequests(t *testing.T) {
	model := open(t, conformanceDir+"bloom", cleave.Options{Ranks: 2})
	var last error
	for _, last = range model.Stream(t.Context(), cleave.Prompt{IDs: []int{1}}, cleave.Decoding{MaxNewTokens: 1 << 20, IgnoreEOS: true}) {
		model.Close()
	}
	if _, after := model.Score(t.Context(), cleave.Prompt{IDs: []int{1, 2}}); !errors.Is(last, cleave.ErrClosed) || !errors.Is(after, cleave.ErrClosed) {
		t.Errorf("got %v, then %v", last, after)
	}
}

func TestLogitsThatAreNotFiniteGiveAnErrorAndNoToken(t *testing.T) {
	dir := conformanceDir + "llama-gqa"
	for name, c := range map[string]struct {
		tensor string
		bits   uint16
		dtypes []string
	}{
		"one NaN logit": {"lm_head.weight", 0x7fc0, []string{"fp32", "bf16", "fp16"}},
		"a NaN key":     {"model.layers.0.self_attn.k_proj.weight", 0x7fc0, []string{"fp32", "bf16", "fp16"}},
		"an overflow":   {"model.layers.0.post_attention_layernorm.weight", 0x7e00, []string{"fp32", "bf16", "int8", "int4"}},
	} {
		weights := readTensors(t, dir)
		binary.LittleEndian.PutUint16(weights[c.tensor].Data[10:], c.bits)
		broken := weights.save(t, dir)
		for _, kernels := range cpukernels.Supported() {
			for _, dtype := range c.dtypes {
				model, prompt := open(t, broken, cleave.Options{DType: dtype, Kernels: kernels, Threads: 1}), cleave.Prompt{IDs: []int{3, 4, 9}}
				for _, decoding := range []cleave.Decoding{{}, {DoSample: true, Temperature: 1}, {NumBeams: 2}, {ScorePrompt: true, PromptOnly: true}} {
					if got, err := model.Generate(t.Context(), prompt, decoding); err == nil || !strings.Contains(err.Error(), "not finite") {
						t.Errorf("%s in %s on %s: got %v and %v", name, dtype, kernels, got.IDs, err)
					}
				}
			}
		}
	}
}

func TestScoringThePromptChangesNoToken(t *testing.T) {
	dir := conformanceDir + "llama-gqa"
	want, model := testmodel.ReadAnswers(t, dir), open(t, dir, cleave.Options{DType: "fp32"})
	for beams, ids := range map[int][]int{1: want.Greedy, 4: want.Beam4} {
		got := generate(t, model, cleave.Prompt{IDs: want.PromptIDs}, cleave.Decoding{MaxNewTokens: len(ids), NumBeams: beams, LengthPenalty: 1, ScorePrompt: true})
		if off := testmodel.MaxError(got.PromptLogprobs, want.Logprobs[:len(want.PromptIDs)-1]); off > 1e-3 || !slices.Equal(got.IDs, ids) {
			t.Errorf("%d beams: got %+v, off by %v", beams, got, off)
		}
	}
}
