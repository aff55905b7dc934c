package guess

import (
	"cmp"
	"slices"
)

// A Choice weighs the guesses that the sequences of one step offer.
type Choice struct {
	// Rows are those that the step has anyway, and Spare is how many more it can take.
	Rows, Spare int
	// Least is the number of each sequence's guesses that go in whatever they cost.
	Least int

	offers []offer
}

type offer struct {
	sequence int
	forced   int
	// chance is that the guess and all before it stand.
	chance float64
}

// Reset forgets the offers.
func (c *Choice) Reset() { c.offers = c.offers[:0] }

// Offer adds a sequence's guesses, and after them some that a draft has yet to give.
func (c *Choice) Offer(sequence int, record *Record, guesses []Guess, coming int) {
	const hopeless = 0.02
	chance := 1.0
	for i := range len(guesses) + coming {
		clue := AnyDrafted
		if i < len(guesses) {
			clue = guesses[i].Clue
		}
		if chance *= record.Chance(clue); chance < hopeless && i >= c.Least {
			return
		}
		c.offers = append(c.offers, offer{sequence, max(c.Least-i, 0), chance})
	}
}

// Best returns the most tokens a second that the offers promise, where guessing takes so many seconds. It adds to
// counts, which may be nil, how many guesses of each sequence give that.
func (c *Choice) Best(costs *Costs, guessing float64, counts []int) (rate float64) {
	// A guess has to promise more than the estimates are off by.
	const discount = 0.9
	slices.SortStableFunc(c.offers, func(a, b offer) int { return cmp.Or(b.forced-a.forced, cmp.Compare(b.chance, a.chance)) })
	tokens, taken := float64(c.Rows), 0
	rate = tokens / (costs.Of(c.Rows) + guessing)
	for i, o := range c.offers[:min(len(c.offers), c.Spare)] {
		tokens += discount * o.chance
		if with := tokens / (costs.Of(c.Rows+i+1) + guessing); with > rate || o.forced > 0 {
			rate, taken = with, i+1
		}
	}
	for i := 0; i < taken && counts != nil; i++ {
		counts[c.offers[i].sequence]++
	}
	return rate
}
