package cleave

import (
	"context"
	"iter"
	"strings"

	"github.com/cleave/cleave/internal/run/engine"
	"github.com/cleave/cleave/internal/text"
)

// A Completion is the continuation of a prompt or, from Stream, the next piece of it.
type Completion struct {
	PromptIDs []int `json:"prompt_ids"`
	// IDs are the new tokens, with the one that ended generation.
	IDs []int `json:"ids"`
	// Logprobs are those of IDs, from the logits before any penalty, temperature or filter.
	Logprobs []float32 `json:"logprobs"`
	// TopLogprobs has the likeliest tokens, best first, at the place of each of IDs, if Decoding asks.
	TopLogprobs [][]TokenLogprob `json:"top_logprobs,omitempty"`
	// PromptLogprobs and PromptTopLogprobs are the same for each of PromptIDs but the first, with
	// Decoding.ScorePrompt. From Stream they come with the first piece.
	PromptLogprobs    []float32        `json:"prompt_logprobs,omitempty"`
	PromptTopLogprobs [][]TokenLogprob `json:"prompt_top_logprobs,omitempty"`
	// Text leaves special tokens out. It is empty for a model without a tokenizer.
	Text string `json:"text"`
	// Steps counts the passes of the model that gave IDs, with Decoding.CountSteps. One may give several.
	Steps int `json:"steps,omitempty"`
	// FinishReason is "stop" or "length"; from Stream it is empty but on the last piece.
	FinishReason string `json:"finish_reason"`
}

// A TokenLogprob is a token and its log-probability.
type TokenLogprob struct {
	ID      int     `json:"id"`
	Logprob float32 `json:"logprob"`
}

// Generate continues a prompt.
func (m *Model) Generate(ctx context.Context, prompt Prompt, decoding Decoding) (Completion, error) {
	var all Completion
	var whole strings.Builder
	for piece, err := range m.Stream(ctx, prompt, decoding) {
		if err != nil {
			return Completion{}, err
		}
		if all.PromptIDs == nil {
			all.PromptIDs, all.PromptLogprobs, all.PromptTopLogprobs = piece.PromptIDs, piece.PromptLogprobs, piece.PromptTopLogprobs
		}
		all.Steps, all.FinishReason = all.Steps+piece.Steps, piece.FinishReason
		all.IDs, all.Logprobs = append(all.IDs, piece.IDs...), append(all.Logprobs, piece.Logprobs...)
		all.TopLogprobs = append(all.TopLogprobs, piece.TopLogprobs...)
		whole.WriteString(piece.Text)
	}
	all.Text = whole.String()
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
		var reply *text.Reply
		if codec, err := m.codec(); err == nil && prompt.isChat() {
			reply = codec.NewReply(nil, decoding.Stop) // a reply is a text of its own, with no space to join it on
		} else if err == nil {
			reply = codec.NewReply(request.Prompt, decoding.Stop)
		}
		for output, err := range m.engine.Generate(ctx, request) {
			if err != nil {
				yield(Completion{}, err)
				return
			}
			piece := Completion{
				PromptIDs: request.Prompt, PromptLogprobs: output.Prompt.Logprobs, PromptTopLogprobs: tokenLogprobs(output.Prompt.Top),
				IDs: output.IDs, Logprobs: output.Logprobs, TopLogprobs: tokenLogprobs(output.Top),
				Text: reply.Push(output.IDs, output.Finish != ""), FinishReason: output.Finish,
			}
			if decoding.CountSteps {
				piece.Steps = output.Steps
			}
			if !yield(piece, nil) {
				return
			}
		}
	}
}

func tokenLogprobs(places [][]engine.Alternative) (all [][]TokenLogprob) {
	for _, alternatives := range places {
		top := make([]TokenLogprob, len(alternatives))
		for i, alternative := range alternatives {
			top[i] = TokenLogprob(alternative)
		}
		all = append(all, top)
	}
	return all
}
