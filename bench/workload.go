package bench

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/backend"
)

// A mark is how far a run had come at some moment.
type mark struct {
	at     time.Time
	tokens int
	stats  cleave.Stats
}

// A phase is the stretch between two marks.
type phase struct{ from, to mark }

func (p phase) perSecond(amount float64) float64 { return amount / p.to.at.Sub(p.from.at).Seconds() }
func (p phase) tokenRate() float64               { return p.perSecond(float64(p.to.tokens - p.from.tokens)) }

// profile is each kind of operation's share of the phase. What is left is the leader's own work.
func (p phase) profile() map[string]float64 {
	shares := map[string]float64{"scheduling": 1}
	for kind, total := range p.to.stats.Time {
		shares[kind] = p.perSecond((total - p.from.stats.Time[kind]).Seconds())
		shares["scheduling"] -= shares[kind]
	}
	shares["scheduling"] = max(shares["scheduling"], 0)
	return shares
}

// timeBatch repeats a run that could not be timed. When ranks keep every CPU busy, a small model
// can finish before the goroutine that reads its tokens has had a turn.
func timeBatch(ctx context.Context, model *cleave.Model, o Options, random *rand.Rand) (prefill, decode phase, err error) {
	const attempts = 20
	for range attempts {
		if prefill, decode, err = runBatch(ctx, model, o, random); !errors.Is(err, errTooShort) {
			break
		}
	}
	return prefill, decode, err
}

// runBatch generates from random prompts. Prefill lasts until every sequence has its first token,
// and decode from then until the first of them ends.
func runBatch(ctx context.Context, model *cleave.Model, o Options, random *rand.Rand) (prefill, decode phase, err error) {
	// The first sequences already decode while the later ones are prefilled.
	headStart := (o.BatchSize - 1) * (o.PromptTokens + o.BatchSize) / backend.MaxTokens
	if o.BatchSize > 1 {
		headStart += 2
	}
	decoding := cleave.Decoding{MaxNewTokens: 1 + o.NewTokens + headStart, IgnoreEOS: true}

	var (
		mu              sync.Mutex
		sequences       sync.WaitGroup
		started, tokens int
	)
	prefill.from = mark{time.Now(), 0, model.Stats()}
	for range o.BatchSize {
		prompt := randomPrompt(model, o.PromptTokens, random)
		sequences.Go(func() {
			first := true
			for piece, pieceErr := range model.Stream(ctx, prompt, decoding) {
				mu.Lock()
				tokens += len(piece.IDs)
				if decode.to.at.IsZero() {
					err = cmp.Or(err, pieceErr)
					if first {
						if first, started = false, started+1; started == o.BatchSize {
							decode.from = mark{time.Now(), tokens, model.Stats()}
						}
					}
					if piece.FinishReason != "" {
						decode.to = mark{time.Now(), tokens, model.Stats()}
					}
				}
				mu.Unlock()
			}
		})
	}
	sequences.Wait()
	if err == nil && (decode.from.at.IsZero() || decode.to.tokens == decode.from.tokens) {
		err = errTooShort
	}
	prefill.to = decode.from
	prefill.to.tokens = o.BatchSize * o.PromptTokens
	return prefill, decode, err
}

var errTooShort = errors.New("decoding ended before it could be timed: ask for more new tokens or a smaller batch")

func randomPrompt(model *cleave.Model, tokens int, random *rand.Rand) cleave.Prompt {
	ids := make([]int, tokens)
	for i := range ids {
		ids[i] = random.IntN(model.Info().Vocabulary)
	}
	return cleave.Prompt{IDs: ids}
}
