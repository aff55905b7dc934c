package engine

import (
	"errors"
	"math"
	"math/bits"
	"slices"

	"github.com/cleave/cleave/internal/text/grammar"
)

var (
	forbidden  = float32(math.Inf(-1))
	errNoToken = errors.New("the decoding settings forbid every token")
)

// Rules change the scores of tokens, as the transformers and OpenAI settings of the same names do.
type Rules struct {
	// RepetitionPenalty of 0 or 1 is none.
	RepetitionPenalty float32
	// A token that has been generated loses PresencePenalty, and FrequencyPenalty for each time.
	PresencePenalty, FrequencyPenalty float32
	// Bias is added to the scores of its tokens.
	Bias          map[int]float32
	NoRepeatNGram int
	// MinNewTokens holds EOS back.
	MinNewTokens int
	// Suppress is never chosen, and SuppressFirst not as the first new token.
	Suppress, SuppressFirst []int
	// Filter, if set, changes the scores after the other rules, given the new tokens so far. It is called one
	// step after another, and never with guesses.
	Filter func(tokens []int, scores []float32)
	// Grammar, if set, has the last word.
	Grammar *grammar.Matcher
	// Renormalize makes the changed scores log-probabilities again, which matters only to beams.
	Renormalize bool
}

func (r *Rules) penalizes() bool { return r.RepetitionPenalty != 0 && r.RepetitionPenalty != 1 }

func (r *Rules) countsTokens() bool { return r.PresencePenalty != 0 || r.FrequencyPenalty != 0 }

// changeScores reports whether a rule applies after `generated` new tokens.
func (r *Rules) changeScores(generated int) bool {
	return r.penalizes() || r.countsTokens() || len(r.Bias) > 0 || r.NoRepeatNGram > 0 || r.Filter != nil || r.Grammar != nil ||
		generated < r.MinNewTokens || len(r.Suppress) > 0 || generated == 0 && len(r.SuppressFirst) > 0
}

// apply changes scores, which start as raw minus offset, for the token that follows `tokens`.
func (r *Request) apply(scores, raw []float32, offset float32, tokens []int) {
	if r.penalizes() {
		// Starting from raw penalises a token once, however often it came.
		for _, id := range tokens {
			if score := raw[id] - offset; score < 0 {
				scores[id] = score * r.RepetitionPenalty
			} else {
				scores[id] = score / r.RepetitionPenalty
			}
		}
	}
	if r.countsTokens() {
		counts := map[int]float32{}
		for _, id := range tokens[len(r.Prompt):] {
			counts[id]++
		}
		for id, count := range counts {
			scores[id] -= r.PresencePenalty + count*r.FrequencyPenalty
		}
	}
	for id, bias := range r.Bias {
		scores[id] += bias
	}
	if n := r.NoRepeatNGram; n > 0 && len(tokens) >= n {
		tail := tokens[len(tokens)-n+1:]
		for start := 0; start+n <= len(tokens); start++ {
			if slices.Equal(tokens[start:start+n-1], tail) {
				scores[tokens[start+n-1]] = forbidden
			}
		}
	}
	generated := len(tokens) - len(r.Prompt)
	forbid(scores, r.Suppress)
	if generated == 0 {
		forbid(scores, r.SuppressFirst)
	}
	if generated < r.MinNewTokens {
		forbid(scores, r.EOS)
	}
	if r.Filter != nil {
		r.Filter(tokens[len(r.Prompt):], scores)
	}
	if r.Grammar != nil {
		keepOnly(scores, r.Grammar.Mask(tokens[len(r.Prompt):]))
	}
}

var allForbidden = slices.Repeat([]float32{forbidden}, 32)

func keepOnly(scores []float32, mask grammar.Mask) {
	for i := 0; 32*i < len(scores); i++ {
		block := scores[32*i : min(32*i+32, len(scores))]
		if i >= len(mask) || mask[i] == 0 {
			copy(block, allForbidden)
			continue
		}
		for refused := ^mask[i] & (1<<len(block) - 1); refused != 0; refused &= refused - 1 {
			block[bits.TrailingZeros32(refused)] = forbidden
		}
	}
}

func forbid(scores []float32, ids []int) {
	for _, id := range ids {
		if id >= 0 && id < len(scores) {
			scores[id] = forbidden
		}
	}
}
