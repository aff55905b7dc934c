package cleave

import (
	"context"
	"fmt"
	"math"
)

// Scores say how likely a model finds a text.
type Scores struct {
	IDs []int `json:"ids"`
	// Logprobs has the log-probability of each token but the first, given those before it.
	Logprobs   []float32 `json:"logprobs"`
	Perplexity float64   `json:"perplexity"`
}

// Score rates a text of at least two tokens.
func (m *Model) Score(ctx context.Context, text Prompt) (Scores, error) {
	ids, _, err := m.encode(text, 0)
	if err != nil {
		return Scores{}, err
	}
	if len(ids) < 2 {
		return Scores{}, fmt.Errorf("%w: scoring takes at least 2 tokens, and it has %d", ErrInvalidPrompt, len(ids))
	}
	logprobs, err := m.engine.Score(ctx, ids)
	if err != nil {
		return Scores{}, err
	}
	sum := 0.0
	for _, logprob := range logprobs {
		sum += float64(logprob)
	}
	return Scores{ids, logprobs, min(math.Exp(-sum/float64(len(logprobs))), math.MaxFloat64)}, nil
}
