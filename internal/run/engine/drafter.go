package engine

import (
	"math"
	"slices"
	"time"

	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/cache"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/guess"
)

// A drafter runs the guesser, which is a draft model or the model's own layer for multi-token prediction.
// It has a cache of its own, and steps between the model's.
type drafter struct {
	Model
	runner Runner
	limits code.Limits
	study  *study
	// width is that of the model's logits.
	width int
	cache *cache.Cache
	costs guess.Costs

	step backend.Step
	// handed has the runs of the model's last step, if the guesser is given their hidden features.
	handed []handed
}

// A handed run has the sequence's positions from `from` up to `to`, from a row of the step on.
type handed struct {
	seq           *sequence
	row, from, to int
}

// A draft is the guesser's side of a reply.
type draft struct {
	// standing has the reply's tokens from `first` on. Drafted tokens go into ahead, a fork that lasts one
	// round, so nothing of the guesser's is ever taken back.
	standing, ahead cache.Sequence
	first           int
	// row is that of the reply's logits in the guesser's last step.
	row int
	// abandoned marks a reply for which the guesser's cache had no room.
	abandoned bool
}

func (d *drafter) follows(seq *sequence) bool {
	return !seq.reply.draft.abandoned && (d.Context == 0 || len(seq.Tokens) < d.Context)
}

func (d *drafter) release(seq *sequence) { d.cache.Release(&seq.reply.draft.standing) }

// hand notes that a run of the model's step has been committed.
func (d *drafter) hand(seq *sequence, row, from int) {
	if d.IsGiven && seq.reply != nil && seq.reply.MaxNewTokens > 1 {
		d.handed = append(d.handed, handed{seq, row, from, seq.Cached()})
	}
}

// catchUp gives the guesser the tokens that it lacks, as far as one step goes, and drafts the first token of
// those of the sequences that it has caught up with. It returns them.
func (d *drafter) catchUp(drafting []*sequence) ([]*sequence, error) {
	d.step.Reset()
	d.step.Pass = backend.GuesserPass
	var fed, wanted []*sequence
	feed := func(seq *sequence) int {
		own, before := &seq.reply.draft, len(d.step.Tokens)
		count := min(len(own.standing.Tokens)-own.standing.Cached(), d.limits.Tokens-before)
		if own.abandoned = !d.cache.Fits(&own.standing, count, 0); own.abandoned {
			d.release(seq)
		}
		if count == 0 || own.abandoned {
			return 0
		}
		d.cache.Extend(&own.standing, count, nil, &d.step)
		if fed = append(fed, seq); own.first+own.standing.Cached() == len(seq.Tokens) && slices.Contains(drafting, seq) {
			d.step.Wanted, wanted = append(d.step.Wanted, int32(len(d.step.Tokens)-1)), append(wanted, seq)
		}
		return count
	}
	for _, h := range d.handed {
		// Hidden features last only until the model's next step, so they are taken whether or not anything is drafted.
		if !h.seq.reply.job.done && !h.seq.reply.job.cancelled.Load() && d.follows(h.seq) {
			d.resume(h)
			for i := range feed(h.seq) {
				d.step.Given = append(d.step.Given, int32(h.row+i))
			}
		}
	}
	clear(d.handed)
	d.handed = d.handed[:0]
	for i := 0; i < len(drafting) && !d.IsGiven; i++ {
		d.see(drafting[i], len(drafting[i].Tokens), len(drafting[i].Tokens)-1)
		feed(drafting[i])
	}
	err := d.run(wanted)
	for _, seq := range fed {
		d.cache.Commit(&seq.reply.draft.standing)
	}
	return wanted, err
}

// see shows a draft the reply's tokens up to an end, of which those before `reusable` may come from a prefix.
func (d *drafter) see(seq *sequence, end, reusable int) {
	own := &seq.reply.draft
	if own.standing.Tokens == nil {
		own.standing = cache.NewSequence(seq.Tokens[own.first:end])
	}
	own.standing.Tokens = seq.Tokens[own.first:end]
	d.cache.Match(&own.standing, reusable-own.first)
}

// resume brings a draft to the start of a handed run. Each token goes with the features of the one before it. Where
// the model reused a prefix that the guesser lacks, there are none, and the guesser's text begins after the gap.
func (d *drafter) resume(h handed) {
	own := &h.seq.reply.draft
	if own.first == 0 || own.first+own.standing.Cached() > h.from+1 {
		d.release(h.seq)
		*own = draft{first: 1}
	}
	if d.see(h.seq, h.to+1, h.from+1); own.first+own.standing.Cached() != h.from+1 {
		d.release(h.seq)
		*own = draft{first: h.from + 1, standing: cache.NewSequence(h.seq.Tokens[h.from+1 : h.to+1])}
		own.standing.Private = true
	}
}

// goOn drafts one more token of each of the sequences, and returns those for which it could.
func (d *drafter) goOn(drafting []*sequence) ([]*sequence, error) {
	d.step.Reset()
	d.step.Pass = backend.ChainedPass
	var wanted []*sequence
	for _, seq := range drafting {
		own, drafted := &seq.reply.draft, seq.reply.drafted
		if last := drafted[len(drafted)-1].Token; len(drafted) == 1 {
			own.ahead = d.cache.Fork(&own.standing, last)
		} else {
			own.ahead.Tokens = append(own.ahead.Tokens, last)
		}
		if !d.cache.Fits(&own.ahead, 1, 0) {
			continue
		}
		if d.cache.Extend(&own.ahead, 1, nil, &d.step); d.IsGiven {
			d.step.Given = append(d.step.Given, int32(own.row))
		}
		d.step.Wanted, wanted = append(d.step.Wanted, int32(len(wanted))), append(wanted, seq)
	}
	return wanted, d.run(wanted)
}

// run computes the step, and picks from each wanted row as its reply would.
func (d *drafter) run(wanted []*sequence) error {
	if len(d.step.Tokens) == 0 {
		return nil
	}
	start := time.Now()
	rows, err := d.runner.Run(&d.step)
	if err != nil || len(wanted) == 0 {
		return err
	}
	rows.Width = min(rows.Width, d.width)
	d.study.each(rows, func(i int, s *sampler, row logits) {
		seq, r := wanted[i], wanted[i].reply
		tokens := seq.Tokens
		for _, g := range r.drafted {
			tokens = append(tokens, g.Token)
		}
		guessed := guess.Drafted(0, 0)
		if row.finite() {
			row.values = s.padded(row.values, d.width)
			id := max(r.pick(s, tokens, row), 0)
			guessed = guess.Drafted(id, math.Exp(float64(row.logprob(id))))
		}
		r.drafted, r.drafts, r.draft.row = append(r.drafted, guessed), true, i
	})
	if len(d.step.Tokens) <= len(wanted)*(1+mostGuesses) {
		d.costs.Note(len(d.step.Tokens), time.Since(start))
	}
	return nil
}

func (d *drafter) endRound(decoding []*sequence) {
	for _, seq := range decoding {
		d.cache.Release(&seq.reply.draft.ahead)
	}
}
