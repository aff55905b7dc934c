package cleave

import (
	"context"
	"iter"
	"strings"

	"github.com/cleave/cleave/internal/engine"
	"github.com/cleave/cleave/internal/tokenizer"
)

// A Completion is the continuation of a prompt or, from Stream, the next piece of it.
type Completion struct {
	PromptIDs []int `json:"prompt_ids"`
	// IDs are the new tokens, with the one that ended generation.
	IDs []int `json:"ids"`
	// Logprobs are those of IDs, from the logits before any penalty, temperature or filter.
	Logprobs []float32 `json:"logprobs"`
	// Text leaves special tokens out. It is empty for a model without a tokenizer.
	Text string `json:"text"`
	// FinishReason is "stop" or "length"; from Stream it is empty but on the last piece.
	FinishReason string `json:"finish_reason"`
}

// Generate continues a prompt.
func (m *Model) Generate(ctx context.Context, prompt Prompt, decoding Decoding) (Completion, error) {
	var all Completion
	var text strings.Builder
	for piece, err := range m.Stream(ctx, prompt, decoding) {
		if err != nil {
			return Completion{}, err
		}
		all.PromptIDs, all.FinishReason = piece.PromptIDs, piece.FinishReason
		all.IDs, all.Logprobs = append(all.IDs, piece.IDs...), append(all.Logprobs, piece.Logprobs...)
		text.WriteString(piece.Text)
	}
	all.Text = text.String()
	return all, nil
}

// Stream continues a prompt piece by piece. A piece has one or more tokens, and its text never ends
// inside a character or a stop string. A beam search gives a single piece. An error ends the
// sequence, and leaving the loop cancels the request.
func (m *Model) Stream(ctx context.Context, prompt Prompt, decoding Decoding) iter.Seq2[Completion, error] {
	return func(yield func(Completion, error) bool) {
		request, err := m.request(prompt, decoding)
		if err != nil {
			yield(Completion{}, err)
			return
		}
		text := textStream{stops: decoding.Stop}
		if t, err := m.tokenizer(); err == nil {
			text.decoder = t.inner.NewStream(request.Prompt, true)
		}
		for output, err := range m.engine.Generate(ctx, request) {
			if err != nil {
				yield(Completion{}, err)
				return
			}
			if !yield(Completion{request.Prompt, output.IDs, output.Logprobs, text.push(output), output.Finish}, nil) {
				return
			}
		}
	}
}

// A textStream holds back text until it is known not to be part of a stop string.
type textStream struct {
	decoder *tokenizer.Stream
	stops   stopStrings
	held    string
}

func (t *textStream) push(output engine.Output) string {
	if t.decoder == nil {
		return ""
	}
	var added strings.Builder
	for _, id := range output.IDs {
		added.WriteString(t.decoder.Push(id))
	}
	if output.Finish != "" {
		added.WriteString(t.decoder.Flush())
	}
	text := t.held + added.String()
	safe, stopped := t.stops.split(text)
	if output.Finish != "" && !stopped {
		return text
	}
	t.held = text[len(safe):]
	return safe
}
