package cleave

import (
	"context"
	"iter"
	"strings"

	"github.com/cleave/cleave/internal/run/engine"
	"github.com/cleave/cleave/internal/text"
	"github.com/cleave/cleave/internal/text/turn"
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
	// Content, Reasoning and ToolCalls are the parts of Text, for a conversation. Each call is whole and well formed.
	Content   string     `json:"content,omitempty"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// ReasoningTokens counts those of IDs that the reasoning took.
	ReasoningTokens int `json:"reasoning_tokens,omitempty"`
	// CachedTokens counts those of PromptIDs that did not have to be computed, with Decoding.CountCached.
	CachedTokens int `json:"cached_tokens,omitempty"`
	// Steps counts the passes of the model that gave IDs, with Decoding.CountSteps. One may give several.
	Steps int `json:"steps,omitempty"`
	// FinishReason is "stop", "length" or "tool_calls"; from Stream it is empty but on the last piece.
	FinishReason string `json:"finish_reason"`
}

// Message returns the reply to a conversation, to be added to it.
func (c Completion) Message() Message {
	m := Message{Role: "assistant", Content: c.Content, Reasoning: c.Reasoning}
	if len(c.ToolCalls) > 0 {
		m.ToolCalls = &c.ToolCalls
	}
	return m
}

// A TokenLogprob is a token and its log-probability.
type TokenLogprob struct {
	ID      int     `json:"id"`
	Logprob float32 `json:"logprob"`
}

// Generate continues a prompt.
func (m *Model) Generate(ctx context.Context, prompt Prompt, decoding Decoding) (Completion, error) {
	var all Completion
	var whole, content, reasoning strings.Builder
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
		all.ToolCalls, all.ReasoningTokens, all.CachedTokens = append(all.ToolCalls, piece.ToolCalls...), all.ReasoningTokens+piece.ReasoningTokens, piece.CachedTokens
		whole.WriteString(piece.Text)
		content.WriteString(piece.Content)
		reasoning.WriteString(piece.Reasoning)
	}
	all.Text, all.Content, all.Reasoning = whole.String(), content.String(), reasoning.String()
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
		var message *text.Message
		if codec, err := m.codec(); err == nil && prompt.isChat() {
			// A reply is a text of its own, with no space to join it on.
			reply, message = codec.NewReply(nil, decoding.Stop), codec.NewMessage(request.reply, decoding.Stop)
		} else if err == nil {
			reply = codec.NewReply(request.Prompt, decoding.Stop)
		}
		for output, err := range m.engine.Generate(ctx, request.Request) {
			if err != nil {
				yield(Completion{}, request.filter.explain(err))
				return
			}
			piece := Completion{
				PromptIDs: request.Prompt, PromptLogprobs: output.Prompt.Logprobs, PromptTopLogprobs: tokenLogprobs(output.Prompt.Top),
				IDs: output.IDs, Logprobs: output.Logprobs, TopLogprobs: tokenLogprobs(output.Top), FinishReason: output.Finish,
			}
			if message != nil {
				piece.takeApart(message)
			}
			if piece.Text = reply.Push(piece.IDs, piece.FinishReason != ""); decoding.CountSteps {
				piece.Steps = output.Steps
			}
			if decoding.CountCached {
				piece.CachedTokens = output.Reused
			}
			if !yield(piece, nil) || piece.FinishReason != "" {
				return
			}
		}
	}
}

// takeApart fills in the parts of a piece, and ends it at a call if that has to be the only one.
func (c *Completion) takeApart(message *text.Message) {
	add := func(part turn.Part) {
		c.Content, c.Reasoning = c.Content+part.Content, c.Reasoning+part.Reasoning
		for _, call := range part.Calls {
			c.ToolCalls = append(c.ToolCalls, ToolCall(call))
		}
	}
	for i, id := range c.IDs {
		reasoned := message.Reasons()
		if add(message.Push(id, c.FinishReason != "" && i == len(c.IDs)-1)); reasoned || message.Reasons() {
			c.ReasoningTokens++
		}
		if message.Single && message.Called() {
			c.IDs, c.Logprobs, c.TopLogprobs = c.IDs[:i+1], c.Logprobs[:i+1], c.TopLogprobs[:min(i+1, len(c.TopLogprobs))]
			c.FinishReason = finishCalls
			return
		}
	}
	if c.FinishReason != "" {
		add(message.Finish(c.FinishReason == engine.FinishLength))
	}
	if c.FinishReason == engine.FinishStop && message.Called() {
		c.FinishReason = finishCalls
	}
}

const finishCalls = "tool_calls"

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
