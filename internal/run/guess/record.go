// Package guess finds tokens that may come next, and works out how many are worth checking. Nothing
// in it can change a result: a bad guess costs only time.
package guess

import "sort"

// A Guess is a token, and the clue from which its chance is judged.
type Guess struct {
	Token int
	Clue  Clue
}

// A Clue is a class of guesses that stand about equally often.
type Clue int

// A class starts at a length of match, or at a probability that a draft gave its own token.
var (
	matchLengths = [...]int{1, 2, 3, 4, 6, 10, 20, longestMatch}
	confidences  = [...]float64{0, 0.2, 0.4, 0.6, 0.8, 0.95}
)

const (
	forced       = Clue(len(matchLengths))
	firstDrafted = forced + 1
	// AnyDrafted stands for a token that a draft has yet to give.
	AnyDrafted = firstDrafted + Clue(len(confidences))
)

// usualChances hold until guesses have been checked.
var usualChances = [AnyDrafted + 1]float64{0.15, 0.3, 0.45, 0.55, 0.7, 0.8, 0.9, 0.95, 0.9, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95, 0.65}

func matched(token, length int) Guess {
	return Guess{token, Clue(sort.SearchInts(matchLengths[:], length+1) - 1)}
}

// Forced puts the tokens that a grammar forces in place of some guesses, unless those begin with them and go further.
func Forced(guesses []Guess, tokens []int) []Guess {
	for i, token := range tokens {
		if i >= len(guesses) || guesses[i].Token != token {
			guesses = append(guesses[:i], Guess{})
		}
		guesses[i] = Guess{token, forced}
	}
	return guesses
}

// Drafted is the guess of a model that gave its token a probability.
func Drafted(token int, probability float64) Guess {
	return Guess{token, firstDrafted + Clue(max(sort.SearchFloat64s(confidences[:], probability)-1, 0))}
}

// A Record counts how often recent guesses have stood, given that those before them did.
type Record struct {
	// Wider, if set, is the record of all requests. It answers where this one knows little.
	Wider   *Record
	tallies [AnyDrafted + 1]struct{ stood, checked float64 }
}

// Chance is how likely a guess with a clue is to stand.
func (r *Record) Chance(clue Clue) float64 {
	const weightOfWider = 3 // in guesses
	wider, t := usualChances[clue], r.tallies[clue]
	if r.Wider != nil {
		wider = r.Wider.Chance(clue)
	}
	return (t.stood + weightOfWider*wider) / (t.checked + weightOfWider)
}

// Check compares guesses with the tokens that came, whether or not a step had them.
func (r *Record) Check(guesses []Guess, tokens []int) {
	for i, g := range guesses[:min(len(guesses), len(tokens))] {
		stood := g.Token == tokens[i]
		if r.note(g.Clue, stood); g.Clue >= firstDrafted {
			r.note(AnyDrafted, stood)
		}
		if !stood {
			return
		}
	}
}

func (r *Record) note(clue Clue, stood bool) {
	for ; r != nil; r = r.Wider {
		if r.tallies[clue].checked++; stood {
			r.tallies[clue].stood++
		}
	}
}

// Fade comes once a step. It lets the record follow a text that changes, and has a source that was given
// up tried again. The record of all requests lasts longer.
func (r *Record) Fade() {
	kept := 0.98
	if r.Wider == nil {
		kept = 0.995
	}
	for i := range r.tallies {
		r.tallies[i].stood *= kept
		r.tallies[i].checked *= kept
	}
}
