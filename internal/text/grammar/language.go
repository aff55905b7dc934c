// Package grammar says which tokens keep a text within a grammar.
//
// It has three layers. A Language is a finite automaton over characters, which can be intersected and negated. An
// Expression is a recursive grammar over bytes, unfolded only where a text goes. A Matcher follows an Expression
// through a Vocabulary. No Language and no Expression has a dead end, so a text that has begun can always be finished.
package grammar

import (
	"errors"
	"slices"
	"unicode"
	"unicode/utf8"
)

// A Language is a set of strings. It is immutable. Each state leads to one that accepts, and the first is the start.
type Language struct{ states []languageState }

type languageState struct {
	// edges ascend and do not overlap.
	edges   []edge
	accepts bool
}

type edge struct {
	low, high rune
	to        int32
}

// Anything has all strings.
var Anything = &Language{[]languageState{{[]edge{{0, unicode.MaxRune, 0}}, true}}}

// Empty reports whether there is no string.
func (l *Language) Empty() bool { return len(l.states) == 0 }

func (l *Language) step(state int32, c rune) int32 {
	for _, e := range l.states[state].edges {
		if c >= e.low && c <= e.high {
			return e.to
		}
	}
	return -1
}

// Longest returns the length of the longest start of a text that is in the language, or -1. If more is true,
// a longer text might have a longer one.
func (l *Language) Longest(text string) (length int, more bool) {
	length = -1
	for at, state := 0, int32(0); state >= 0 && !l.Empty(); {
		if l.states[state].accepts {
			length = at
		}
		if at == len(text) {
			return length, len(l.states[state].edges) > 0
		}
		c, width := utf8.DecodeRuneInString(text[at:])
		state, at = l.step(state, c), at+width
	}
	return length, false
}

// Has reports whether a string is in the language.
func (l *Language) Has(text string) bool {
	length, _ := l.Longest(text)
	return length == len(text)
}

// ErrTooComplex marks work past a Builder's limit.
var ErrTooComplex = errors.New("it is too complex")

// A Builder makes languages with a bounded amount of work. Past that they are empty, and Err says so.
type Builder struct{ spent int }

// mostWork takes well under a second, and some tens of megabytes.
const mostWork = 6_000_000

// Spend counts some work, and reports whether that is within the limit.
func (b *Builder) Spend(work int) bool {
	b.spent += work
	return b.spent <= mostWork
}

// Err is nil or ErrTooComplex.
func (b *Builder) Err() error {
	if b.spent > mostWork {
		return ErrTooComplex
	}
	return nil
}

// Explore makes a language whose states are keys. describe gives a state's edges in ascending order.
func Explore[K comparable](b *Builder, start K, describe func(state K, edge func(low, high rune, to K)) (accepts bool)) *Language {
	const workPerState = 16
	keys, ids := []K{start}, map[K]int32{start: 0}
	var states []languageState
	var edges []edge
	add := func(low, high rune, to K) {
		if !b.Spend(1) || low >= firstSurrogate && high <= lastSurrogate { // which no text has
			return
		}
		id, known := ids[to]
		if !known {
			b.Spend(workPerState)
			id, ids[to], keys = int32(len(keys)), int32(len(keys)), append(keys, to)
		}
		if last := len(edges) - 1; last >= 0 && edges[last].to == id && edges[last].high+1 == low {
			edges[last].high = high
		} else {
			edges = append(edges, edge{low, high, id})
		}
	}
	for len(states) < len(keys) && b.Spend(workPerState) {
		edges = edges[:0]
		accepts := describe(keys[len(states)], add)
		states = append(states, languageState{slices.Clone(edges), accepts})
	}
	if b.Err() != nil {
		return &Language{}
	}
	return trimmed(states)
}

const firstSurrogate, lastSurrogate = 0xd800, 0xdfff

func sourcesOf(states []languageState) [][]int32 {
	sources := make([][]int32, len(states))
	for i, s := range states {
		for _, e := range s.edges {
			sources[e.to] = append(sources[e.to], int32(i))
		}
	}
	return sources
}

// distances returns the fewest characters that take each state to one that accepts, or -1.
func distances(states []languageState) []int {
	sources, distance := sourcesOf(states), slices.Repeat([]int{-1}, len(states))
	var queue []int32
	for i, s := range states {
		if s.accepts {
			distance[i], queue = 0, append(queue, int32(i))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, source := range sources[queue[0]] {
			if distance[source] < 0 {
				distance[source], queue = distance[queue[0]]+1, append(queue, source)
			}
		}
	}
	return distance
}

func trimmed(states []languageState) *Language {
	distance, ids, l := distances(states), make([]int32, len(states)), &Language{}
	for i, s := range states {
		if ids[i] = int32(len(l.states)); distance[i] >= 0 {
			s.edges = slices.DeleteFunc(s.edges, func(e edge) bool { return distance[e.to] < 0 })
			l.states = append(l.states, s)
		}
	}
	for _, s := range l.states {
		for i := range s.edges {
			s.edges[i].to = ids[s.edges[i].to]
		}
	}
	return l
}

// Both has the strings of x that are in y.
func (b *Builder) Both(x, y *Language) *Language {
	if x == Anything {
		return y
	} else if y == Anything || x == y {
		return x
	}
	return b.combine(x, y, true)
}

// Without has the strings of x that are not in y.
func (b *Builder) Without(x, y *Language) *Language { return b.combine(x, y, false) }

// combine walks both languages at once. A state of -1 has left its language.
func (b *Builder) combine(x, y *Language, inY bool) *Language {
	start := [2]int32{int32(min(len(x.states), 1) - 1), int32(min(len(y.states), 1) - 1)}
	return Explore(b, start, func(at [2]int32, add func(rune, rune, [2]int32)) bool {
		var sides [2]languageState
		for i, l := range [2]*Language{x, y} {
			if at[i] >= 0 {
				sides[i] = l.states[at[i]]
			}
		}
		for low := rune(0); low <= unicode.MaxRune && b.Spend(1); {
			high, to := rune(unicode.MaxRune), [2]int32{-1, -1}
			for i := range sides {
				if len(sides[i].edges) > 0 && sides[i].edges[0].high < low {
					sides[i].edges = sides[i].edges[1:]
				}
				if rest := sides[i].edges; len(rest) > 0 && rest[0].low > low {
					high = min(high, rest[0].low-1)
				} else if len(rest) > 0 {
					high, to[i] = min(high, rest[0].high), rest[0].to
				}
			}
			if to[0] >= 0 && (to[1] >= 0 || !inY) {
				add(low, high, to)
			}
			low = high + 1
		}
		return sides[0].accepts && sides[1].accepts == inY
	})
}

// Words has just the given strings.
func (b *Builder) Words(words ...string) *Language {
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	// A state is a run of words that start with the same so many bytes.
	type run struct{ first, end, length int }
	return Explore(b, run{0, len(words), 0}, func(r run, add func(rune, rune, run)) (accepts bool) {
		if r.first < r.end && len(words[r.first]) == r.length {
			accepts, r.first = true, r.first+1
		}
		for r.first < r.end {
			c, width := utf8.DecodeRuneInString(words[r.first][r.length:])
			next := run{r.first, r.first + 1, r.length + width}
			for ; next.end < r.end; next.end++ {
				if other, _ := utf8.DecodeRuneInString(words[next.end][r.length:]); other != c {
					break
				}
			}
			add(c, c, next)
			r.first = next.end
		}
		return accepts
	})
}
