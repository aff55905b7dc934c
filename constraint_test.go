package cleave_test

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testgrammar"
	"github.com/cleave/cleave/internal/testkit/testparrot"
)

const person = `{"type": "object", "properties": {"family_name": {"type": "string", "maxLength": 4}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
	"required": ["family_name", "age"], "additionalProperties": false}`

func TestConstrainedTextIsValidAndTheSameWithSpeculation(t *testing.T) {
	validate := testgrammar.Validator(t, person)
	plain := open(t, conformanceDir+"llama-gqa", cleave.Options{Tokenizer: tinyTokenizerDir, Speculate: "off"})
	guessing := open(t, conformanceDir+"llama-gqa", cleave.Options{Tokenizer: tinyTokenizerDir, Speculate: "lookup"})
	for seed := range uint64(12) {
		d := cleave.Decoding{MaxNewTokens: 240, JSONSchema: json.RawMessage(person), DoSample: seed > 1, Temperature: 1, TopK: 3, Seed: &seed, NumBeams: int(seed%3) + 1}
		want, got := generate(t, plain, cleave.Prompt{Text: "a"}, d), generate(t, guessing, cleave.Prompt{Text: "a"}, d)
		if err := validate(want.Text); err != nil || want.FinishReason != "stop" || !reflect.DeepEqual(got, want) {
			t.Errorf("got %q and, with guesses, %q: %v", want.Text, got.Text, err)
		}
	}
}

func TestForcedTokensAreGuessed(t *testing.T) {
	const text = `"abcdefghijklmnopqrstuvwxyz"`
	model := open(t, testparrot.Write(t, "x", map[int]string{1: text}), cleave.Options{Speculate: "lookup"})
	got := generate(t, model, cleave.Prompt{Text: "x"}, cleave.Decoding{MaxNewTokens: 99, JSONSchema: json.RawMessage(`{"const": ` + text + `}`), CountSteps: true})
	if got.Text != text || got.Steps > len(text)/2 {
		t.Errorf("got %q in %d steps", got.Text, got.Steps)
	}
}

func TestAFaultyFilterFailsOnlyItsRequest(t *testing.T) {
	model := open(t, conformanceDir+"llama-gqa", cleave.Options{})
	prompt := cleave.Prompt{IDs: []int{5, 6}}
	for want, filter := range map[string]func([]int, []float32){
		"panicked": func(ids []int, _ []float32) { _ = ids[3] },
		"NaN":      func(_ []int, logits []float32) { logits[0] = float32(math.NaN()) },
	} {
		if _, err := model.Generate(t.Context(), prompt, cleave.Decoding{FilterLogits: filter}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	generate(t, model, prompt, cleave.Decoding{})
}

func TestToolsNeedAKnownFormat(t *testing.T) {
	model := open(t, testparrot.Write(t, "{{ tools }}", nil), cleave.Options{})
	prompt := cleave.Prompt{Messages: []cleave.Message{{Role: "user"}}, Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "f"}}`)}}
	if _, err := model.Generate(t.Context(), prompt, cleave.Decoding{}); !errors.Is(err, cleave.ErrInvalidPrompt) || !strings.Contains(err.Error(), "no format") {
		t.Errorf("got %v", err)
	}
}
