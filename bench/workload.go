package bench

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/engine"
)

// A mark is how far a run had come at some moment.
type mark struct {
	at     time.Time
	tokens int
	stats  cleave.Stats
	// busy is how long the average thread of a projection had spent in tasks.
	busy time.Duration
}

// markNow goes by the projection's clock, if there is one.
func markNow(model *cleave.Model, tokens int, projection *engine.Projection) mark {
	p := cmp.Or(projection, &engine.Projection{})
	return mark{time.Now().Add(p.Ahead), tokens, model.Stats(), p.Busy}
}

func (m mark) bytesRead() int64 { return m.stats.WeightBytes + m.stats.CacheBytes }

// A phase is the stretch between two marks.
type phase struct{ from, to mark }

func (p phase) perSecond(amount float64) float64 { return amount / p.to.at.Sub(p.from.at).Seconds() }
func (p phase) byteRate() float64                { return p.perSecond(float64(p.to.bytesRead() - p.from.bytesRead())) }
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

// runBatch generates from random prompts. Prefill lasts until every sequence has its first token,
// and decode from then until the first of them ends. The projection may be nil.
func runBatch(ctx context.Context, model *cleave.Model, o Options, random *rand.Rand, projection *engine.Projection) (phase, phase, error) {
	var prefill, decode phase
	ctx = engine.WithProjection(ctx, projection)
	// The first sequences already decode while the later ones are prefilled.
	headStart := (o.BatchSize - 1) * (o.PromptTokens + o.BatchSize) / code.LeastTokens
	if o.BatchSize > 1 {
		headStart += 2
	}
	decoding := cleave.Decoding{MaxNewTokens: 1 + o.NewTokens + headStart, IgnoreEOS: true}
	prompts := make([]cleave.Prompt, o.BatchSize)
	for i := range prompts {
		prompts[i] = randomPrompt(model, o.PromptTokens, random)
	}

	// The observers all run on the engine's thread.
	started, tokens := 0, 0
	observe := func(first bool, output engine.Output) {
		if tokens += len(output.IDs); first {
			if started++; started == o.BatchSize {
				decode.from = markNow(model, tokens, projection)
			}
		}
		if output.Finish != "" && started == o.BatchSize && decode.to.at.IsZero() {
			decode.to = markNow(model, tokens, projection)
		}
	}
	prefill.from = markNow(model, 0, projection)
	failures := make(chan error, o.BatchSize)
	for _, prompt := range prompts {
		first := true
		observed := engine.WithObserver(ctx, func(output engine.Output) { observe(first, output); first = false })
		go func() {
			_, err := model.Generate(observed, prompt, decoding)
			failures <- err
		}()
	}
	for range prompts {
		if err := <-failures; err != nil {
			return phase{}, phase{}, err
		}
	}
	if decode.to.tokens == decode.from.tokens {
		return phase{}, phase{}, errors.New("the context leaves no room to decode")
	}
	prefill.to = decode.from
	prefill.to.tokens = o.BatchSize * o.PromptTokens
	return prefill, decode, nil
}

func randomPrompt(model *cleave.Model, tokens int, random *rand.Rand) cleave.Prompt {
	ids := make([]int, tokens)
	for i := range ids {
		ids[i] = random.IntN(model.Info().Vocabulary)
	}
	return cleave.Prompt{IDs: ids}
}
