package cache

import (
	"slices"

	"github.com/cleave/cleave/internal/run/backend"
)

// mostTrails bounds the guesses of a model with a summary, since each takes a page.
const mostTrails = 7

// RoomForGuesses limits the number of guesses that may follow a sequence's tokens.
func (c *Cache) RoomForGuesses(seq *Sequence, most int) int {
	for _, length := range c.voidAfter {
		if len(seq.Tokens) <= length {
			most = min(most, length-len(seq.Tokens))
		}
	}
	if slices.ContainsFunc(c.groups, func(g *group) bool { return !g.rewinds() }) {
		return min(most, mostTrails)
	}
	return most
}

func (g *group) pagesForGuesses(end, guesses int) int {
	if g.rewinds() {
		return pagesFor(end+guesses) - pagesFor(end)
	}
	return guesses
}

// placeGuesses finds room in a group for the guesses that end a step so far, and start at a position.
// A summary cannot be taken back, so each guess leaves it in a page of its own.
func (c *Cache) placeGuesses(g *group, seq *Sequence, position int, step *backend.Step) {
	for table := seq.table(g); len(*table) < pagesFor(position+len(seq.guesses)); {
		if *table = append(*table, backend.NoPage); g.rewinds() {
			(*table)[len(*table)-1] = c.take(g, step)
		}
	}
	for i := 0; i < len(seq.guesses) && !g.rewinds(); i++ {
		trail := backend.Trail{Group: g.number, Token: int32(len(step.Tokens) - len(seq.guesses) + i), Page: c.take(g, step)}
		seq.trails, step.Trails = append(seq.trails, trail), append(step.Trails, trail)
	}
}

// settle makes cached tokens of the guesses that have since joined the sequence, and drops the others.
// The last token always stays to be computed, as its logits have yet to be read.
func (c *Cache) settle(seq *Sequence) {
	standing := 0
	for standing < len(seq.guesses) && seq.cached+standing+1 < len(seq.Tokens) && seq.guesses[standing] == seq.Tokens[seq.cached+standing] {
		standing++
	}
	for i := range seq.trails {
		if trail, guess := &seq.trails[i], i%len(seq.guesses); guess < standing {
			held := &(*seq.table(c.groups[trail.Group]))[(seq.cached+guess)/backend.PageTokens]
			*held, trail.Page = trail.Page, *held
		}
	}
	c.dropGuesses(seq)
	seq.cached += standing
	for _, g := range c.groups {
		table := seq.table(g)
		g.dropAll((*table)[pagesFor(seq.cached):])
		*table = (*table)[:pagesFor(seq.cached)]
	}
}

func (c *Cache) dropGuesses(seq *Sequence) {
	for _, trail := range seq.trails {
		c.groups[trail.Group].drop(trail.Page)
	}
	seq.guesses, seq.trails = seq.guesses[:0], seq.trails[:0]
}
