package grammar

import (
	"math"
	"slices"
	"unicode/utf8"
)

// Unbounded is a length that no text reaches.
const Unbounded = math.MaxInt32

// A Text is the strings of a language that have Least to Most characters. It is immutable.
type Text struct {
	Language    *Language
	Least, Most int
	// distance is the fewest characters that finish each state.
	distance []int
	// fits[k] marks the states that can be finished when k characters are lacking. It is nil if all can.
	fits [][]bool
}

// Text returns nil if there is no such string.
func (b *Builder) Text(l *Language, least, most int) *Text {
	if l.Empty() || least > most || !b.Spend(len(l.states)) {
		return nil
	}
	t := &Text{Language: l, Least: least, Most: most, distance: distances(l.states)}
	for lacking := 0; least > 0 && lacking <= least; lacking++ {
		row := make([]bool, len(l.states))
		for i, s := range l.states {
			if !b.Spend(1 + len(s.edges)/4) {
				return nil
			} else if lacking == 0 {
				row[i] = t.distance[i] <= most-least
			} else {
				row[i] = slices.ContainsFunc(s.edges, func(e edge) bool { return t.fits[lacking-1][e.to] })
			}
		}
		if lacking > 0 && slices.Equal(row, t.fits[lacking-1]) {
			break // and so are all later rows
		}
		t.fits = append(t.fits, row)
	}
	if !t.viable(0, 0) {
		return nil
	}
	return t
}

// Has reports whether a string is one of them.
func (t *Text) Has(text string) bool {
	length := utf8.RuneCountInString(text)
	return length >= t.Least && length <= t.Most && t.Language.Has(text)
}

func (t *Text) viable(state int32, length int) bool {
	if length < t.Least {
		return t.fits[min(t.Least-length, len(t.fits)-1)][state]
	}
	return t.distance[state] <= t.Most-length
}

// Spell returns the strings of a language in an encoding.
func (l *Language) Spell(encoding Encoding) *Expression {
	return new(Builder).Text(l, 0, Unbounded).Spell(encoding)
}

// Spell returns the strings in an encoding. If they have a Most, what follows them must not start with plain text.
func (t *Text) Spell(encoding Encoding) *Expression {
	if t == nil {
		return nil
	}
	s := &speller{Text: t, encoding: encoding, rules: map[textPlace]*Expression{}, moves: map[int32][]move{}}
	return s.rule(textPlace{})
}

type textPlace struct {
	state  int32
	length int
}

type move struct {
	character *Expression
	to        int32
}

type speller struct {
	*Text
	encoding Encoding
	rules    map[textPlace]*Expression
	moves    map[int32][]move
	// toNarrow is made when a state is reached that may take all plain text.
	toNarrow []int
}

func (s *speller) rule(at textPlace) *Expression {
	if s.Most == Unbounded {
		at.length = min(at.length, s.Least)
	}
	if s.rules[at] == nil {
		s.rules[at] = Lazy(func() (choices []*Expression) {
			if s.Language.states[at.state].accepts && at.length >= s.Least {
				choices = append(choices, Nothing)
			}
			for _, m := range s.movesOf(at.state) {
				if s.viable(m.to, at.length+1) {
					choices = append(choices, Sequence(m.character, s.rule(textPlace{m.to, at.length + 1})))
				}
			}
			return choices
		})
		s.rules[at].room = s.room(at)
	}
	return s.rules[at]
}

func (s *speller) movesOf(state int32) []move {
	if moves, known := s.moves[state]; known {
		return moves
	}
	var moves []move
	classes := map[int32]class{}
	for _, e := range s.Language.states[state].edges {
		if classes[e.to] == nil {
			moves = append(moves, move{to: e.to})
		}
		classes[e.to] = append(classes[e.to], [2]rune{e.low, e.high})
	}
	for i := range moves {
		moves[i].character = s.encoding.spell(classes[moves[i].to])
	}
	s.moves[state] = moves
	return moves
}

func (s *speller) room(at textPlace) int {
	if s.encoding.Quote != 0 && plain.covers(s.encoding.Quote, s.encoding.Quote) || !s.takesPlain(at.state) {
		return 0
	}
	if s.toNarrow == nil {
		s.toNarrow = s.distancesToNarrow()
	}
	if s.toNarrow[at.state] >= 0 {
		return 0
	}
	return s.Most - at.length
}

// takesPlain reports whether each plain character may come next. With a Most, the text must be free to end too.
func (s *speller) takesPlain(state int32) bool {
	edges := s.Language.states[state].edges
	for _, run := range plain {
		for low := run[0]; low <= run[1]; low = edges[0].high + 1 {
			for len(edges) > 0 && edges[0].high < low {
				edges = edges[1:]
			}
			if len(edges) == 0 || edges[0].low > low {
				return false
			}
		}
	}
	return s.Most == Unbounded || s.Language.states[state].accepts
}

// distancesToNarrow gives -1 for each state from which plain text never leads to one that refuses some.
func (s *speller) distancesToNarrow() []int {
	byPlain := make([]languageState, len(s.Language.states))
	for i, state := range s.Language.states {
		if !s.takesPlain(int32(i)) {
			byPlain[i].accepts = true
			continue
		}
		byPlain[i].edges = slices.DeleteFunc(slices.Clone(state.edges), func(e edge) bool {
			return !slices.ContainsFunc(plain, func(run [2]rune) bool { return e.low <= run[1] && run[0] <= e.high })
		})
	}
	return distances(byPlain)
}
