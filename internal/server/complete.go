package server

import (
	"context"
	"crypto/rand"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/cleave/cleave"
)

// A format gives completions the shape of one route.
type format struct {
	idPrefix, object, chunkObject string
	// choice has the route's own members, for a whole completion or for a piece of it.
	choice func(index int, piece cleave.Completion) object
}

// A piece is part of the choice of the given index.
type piece struct {
	index int
	cleave.Completion
	err error
}

// generate runs every choice of a request, and yields their pieces as they come.
func (s *Server) generate(ctx context.Context, r *request) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		pieces, left := make(chan piece), make(chan struct{})
		defer close(left)
		start := func(index int) {
			decoding := r.decoding
			if decoding.Seed != nil {
				decoding.Seed = new(*decoding.Seed + uint64(index))
			}
			running.Go(func() {
				for completion, err := range s.model.Stream(ctx, r.prompts[index/r.n], decoding) {
					select {
					case pieces <- piece{index, completion, err}:
					case <-left:
						return
					}
				}
			})
		}
		// A prompt's other choices wait until the first has shown it to be valid, and has cached it.
		waiting := map[int]bool{}
		for prompt := range r.prompts {
			waiting[prompt*r.n] = true
			start(prompt * r.n)
		}
		for open := len(r.prompts) * r.n; open > 0; {
			p := <-pieces
			if !yield(p) || p.err != nil {
				return
			}
			for other := 1; waiting[p.index] && other < r.n; other++ {
				start(p.index + other)
			}
			if delete(waiting, p.index); p.FinishReason != "" {
				open--
			}
		}
	}
}

// A draft gathers the pieces of a choice.
type draft struct {
	cleave.Completion
	text, content, reasoning strings.Builder
}

func (d *draft) add(p cleave.Completion) {
	if d.PromptIDs == nil {
		d.PromptIDs, d.PromptLogprobs, d.PromptTopLogprobs = p.PromptIDs, p.PromptLogprobs, p.PromptTopLogprobs
	}
	d.FinishReason, d.CachedTokens, d.ReasoningTokens = p.FinishReason, p.CachedTokens, d.ReasoningTokens+p.ReasoningTokens
	d.IDs, d.Logprobs, d.TopLogprobs = append(d.IDs, p.IDs...), append(d.Logprobs, p.Logprobs...), append(d.TopLogprobs, p.TopLogprobs...)
	d.text.WriteString(p.Text)
	d.content.WriteString(p.Content)
	d.reasoning.WriteString(p.Reasoning)
	d.Text, d.Content, d.Reasoning, d.ToolCalls = d.text.String(), d.content.String(), d.reasoning.String(), append(d.ToolCalls, p.ToolCalls...)
}

// run returns the whole choices of a request. If that is streamed, each piece goes to send first.
func (s *Server) run(ctx context.Context, r *request, send func(piece) error) ([]cleave.Completion, error) {
	leave, err := s.admit(len(r.prompts) * r.n)
	if err != nil {
		return nil, err
	}
	defer leave()
	r.decoding.CountCached = true
	drafts, began, first := make([]draft, len(r.prompts)*r.n), time.Now(), true
	for p := range s.generate(ctx, r) {
		if p.err != nil {
			return nil, p.err
		}
		if first {
			s.metrics.firstToken.UpdateDuration(began)
		}
		if first = false; p.index%r.n == 0 && drafts[p.index].PromptIDs == nil {
			s.metrics.promptTokens.Add(len(p.PromptIDs))
		}
		s.metrics.newTokens.Add(len(p.IDs))
		if drafts[p.index].add(p.Completion); r.stream {
			if err := send(p); err != nil {
				return nil, err
			}
		}
	}
	s.metrics.duration.UpdateDuration(began)
	whole := make([]cleave.Completion, len(drafts))
	for i := range drafts {
		whole[i] = drafts[i].Completion
	}
	return whole, nil
}

// usage counts each prompt once.
func (r *request) usage(whole []cleave.Completion) object {
	var prompt, cached, generated, reasoning int
	for index, c := range whole {
		if generated, reasoning = generated+len(c.IDs), reasoning+c.ReasoningTokens; index%r.n == 0 {
			prompt, cached = prompt+len(c.PromptIDs), cached+c.CachedTokens
		}
	}
	return object{
		"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated,
		"prompt_tokens_details": object{"cached_tokens": cached}, "completion_tokens_details": object{"reasoning_tokens": reasoning},
	}
}

// complete answers a request for choices that has been read.
func (s *Server) complete(ctx context.Context, w *response, r *request, f format) error {
	id, began := f.idPrefix+rand.Text(), time.Now()
	envelope := func(kind string, choices []object, usage any) object {
		return object{"id": id, "object": kind, "created": began.Unix(), "model": s.options.Name, "choices": choices, "usage": usage}
	}
	whole, err := s.run(ctx, r, func(p piece) error {
		return w.event(envelope(f.chunkObject, []object{r.choice(f, p.index, p.Completion)}, nil))
	})
	if err != nil {
		return err
	}
	if !r.stream {
		choices := make([]object, len(whole))
		for index, c := range whole {
			choices[index] = r.choice(f, index, c)
		}
		return w.json(envelope(f.object, choices, r.usage(whole)))
	}
	if r.streamUsage {
		if err := w.event(envelope(f.chunkObject, []object{}, r.usage(whole))); err != nil {
			return err
		}
	}
	return w.endEvents()
}

func (r *request) choice(f format, index int, piece cleave.Completion) object {
	choice := f.choice(index, piece)
	if choice["index"], choice["finish_reason"] = index, nil; piece.FinishReason != "" {
		choice["finish_reason"] = piece.FinishReason
	}
	if r.tokenIDs {
		choice["token_ids"] = append([]int{}, piece.IDs...)
	}
	return choice
}
