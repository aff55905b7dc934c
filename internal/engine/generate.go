package engine

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"
)

// A Request asks for the continuation of a prompt. Its values have been checked.
type Request struct {
	Prompt       []int
	MaxNewTokens int
	EOS          []int
	// Stopped, if set, reports whether the last of the tokens ends the sequence.
	Stopped func(tokens []int) bool
	Rules
	// Sampling is nil to take the best token.
	Sampling *Sampling
	Beams    Beams
	// TopLogprobs is the number of alternatives to report at each token. A beam search reports none.
	TopLogprobs int
}

// finish says why a sequence ends with these tokens, or is empty if it does not.
func (r *Request) finish(tokens []int) string {
	switch {
	case slices.Contains(r.EOS, tokens[len(tokens)-1]) || r.Stopped != nil && r.Stopped(tokens):
		return FinishStop
	case len(tokens)-len(r.Prompt) >= r.MaxNewTokens:
		return FinishLength
	}
	return ""
}

func (r *Request) random() *rand.Rand {
	if r.Sampling == nil {
		return nil
	}
	var seed [32]byte
	for i := range 8 {
		seed[i] = byte(r.Sampling.Seed >> (8 * i))
	}
	return rand.New(rand.NewChaCha8(seed))
}

// Generate yields the new tokens as they come; a beam search yields them all at its end.
func (e *Engine) Generate(ctx context.Context, r Request) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		j := &job{sequences: []*sequence{{tokens: slices.Clone(r.Prompt), wanted: len(r.Prompt) - 1}}}
		if r.Beams.Count > 1 {
			j.consume = newBeamSearch(j, &r).consume
		} else {
			j.consume = followOne(j, &r)
		}
		e.submit(ctx, j)(yield)
	}
}

func followOne(j *job, r *Request) func(*scheduler, *sequence, int, logits) {
	random := r.random()
	return func(s *scheduler, seq *sequence, _ int, row logits) {
		scores, largest := row.values, row.largest
		if r.changeScores(len(seq.tokens) - len(r.Prompt)) {
			scores = s.sampler.copyOf(scores, 0)
			r.apply(scores, row.values, 0, seq.tokens)
			largest, _ = s.runner.LogSumExp(scores)
		}
		var id int
		if r.Sampling != nil {
			id = s.sampler.draw(scores, r.Sampling, random)
		} else {
			id = slices.Index(scores, largest)
		}
		if id < 0 || scores[id] == forbidden {
			j.fail(errNoToken)
			return
		}
		seq.tokens = append(seq.tokens, id)
		output := Output{IDs: []int{id}, Logprobs: []float32{row.logprob(id)}, Finish: r.finish(seq.tokens)}
		if r.TopLogprobs > 0 {
			top := make([]Alternative, 0, r.TopLogprobs)
			for _, c := range s.sampler.best(row.values, r.TopLogprobs) {
				top = append(top, Alternative{c.id, row.logprob(c.id)})
			}
			output.Top = [][]Alternative{top}
		}
		j.emit(output)
	}
}

// Score returns the log-probability of each of ids but the first, of which there are at least two.
func (e *Engine) Score(ctx context.Context, ids []int) ([]float32, error) {
	// The last token's logits go unused, but a rotary embedding may depend on the full length.
	j := &job{sequences: []*sequence{{tokens: slices.Clone(ids), private: true}}}
	var logprobs []float32
	j.consume = func(_ *scheduler, seq *sequence, position int, row logits) {
		if logprobs = append(logprobs, row.logprob(seq.tokens[position+1])); position+2 == len(seq.tokens) {
			j.emit(Output{IDs: seq.tokens[1:], Logprobs: logprobs, Finish: FinishLength})
		}
	}
	var all []float32
	for output, err := range e.submit(ctx, j) {
		if err != nil {
			return nil, err
		}
		all = append(all, output.Logprobs...)
	}
	return all, nil
}
