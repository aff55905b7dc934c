package grammar

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A stack is what has yet to come, on one reading of a text. At its bottom is nil.
type stack struct {
	top  *Expression
	rest *stack
	id   uint32
	// visit is the latest search that came by.
	visit int
}

// A state is all readings of a text.
type state struct {
	stacks []*stack
	// The rest is filled in when it is needed.
	opened, accepts bool
	// waiting are the readings with a set of bytes on top.
	waiting []*stack
	mask    Mask
}

// An automaton makes the states that texts reach, and remembers each step between them.
type automaton struct {
	stacks map[stackKey]*stack
	states []state
	ids    map[string]int32
	// next has a row of 256 for each state.
	next         []int32
	lastID       uint32
	visit, masks int
}

type stackKey struct {
	top  *Expression
	rest *stack
}

// Zero in a row means that the step has yet to be worked out, so no state has that id.
const unknown, dead = 0, 1

// mostReadings bounds a grammar that is ambiguous at every level. To drop readings lets no wrong text in.
const mostReadings = 4096

func (a *automaton) reset() {
	a.stacks, a.ids, a.masks = map[stackKey]*stack{}, map[string]int32{"": dead}, 0
	a.states, a.next = make([]state, 2), make([]int32, 2<<8)
}

func (a *automaton) push(e *Expression, rest *stack) *stack {
	if e == Nothing {
		return rest
	} else if e.first != nil {
		return a.push(e.first, a.push(e.second, rest))
	}
	key := stackKey{e, rest}
	s := a.stacks[key]
	if s == nil {
		a.lastID++
		s = &stack{top: e, rest: rest, id: a.lastID}
		a.stacks[key] = s
	}
	return s
}

func idOf(s *stack) uint32 {
	if s == nil {
		return 0
	}
	return s.id
}

func (a *automaton) stateOf(stacks []*stack) int32 {
	slices.SortFunc(stacks, func(x, y *stack) int { return int(idOf(x)) - int(idOf(y)) })
	stacks = slices.Compact(stacks)
	stacks = stacks[:min(len(stacks), mostReadings)]
	key := make([]byte, 0, 64)
	for _, s := range stacks {
		key = binary.LittleEndian.AppendUint32(key, idOf(s))
	}
	id, known := a.ids[string(key)]
	if !known {
		id = int32(len(a.states))
		a.ids[string(key)], a.states = id, append(a.states, state{stacks: slices.Clone(stacks)})
		a.next = append(a.next, make([]int32, 256)...)
	}
	return id
}

// open returns a state with its readings unfolded up to their next bytes. It is valid until a state is added.
func (a *automaton) open(id int32) *state {
	s := &a.states[id]
	if s.opened {
		return s
	}
	s.opened, a.visit = true, a.visit+1
	for todo := slices.Clone(s.stacks); len(todo) > 0; {
		at := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		switch {
		case at == nil:
			s.accepts = true
			continue
		case at.visit == a.visit:
		case at.top.bytes != nil:
			s.waiting = append(s.waiting, at)
		default:
			for _, choice := range at.top.unfolded() {
				todo = append(todo, a.push(choice, at.rest))
			}
		}
		at.visit = a.visit
	}
	return s
}

func (a *automaton) step(from int32, b byte) int32 {
	if to := a.next[int(from)<<8|int(b)]; to != unknown {
		return to
	}
	return a.workOut(from, b)
}

// workOut also fills in the step for all bytes that the state takes in the same way.
func (a *automaton) workOut(from int32, b byte) int32 {
	alike, after := byteSet{^uint64(0), ^uint64(0), ^uint64(0), ^uint64(0)}, make([]*stack, 0, 16)
	for _, s := range a.open(from).waiting {
		flip := ^uint64(0)
		if s.top.bytes.has(b) {
			flip, after = 0, append(after, s.rest)
		}
		for i, word := range s.top.bytes {
			alike[i] &= word ^ flip
		}
	}
	to := a.stateOf(after)
	row := a.next[int(from)<<8:][:256]
	for i, word := range alike {
		for ; word != 0; word &= word - 1 {
			row[64*i+bits.TrailingZeros64(word)] = to
		}
	}
	return to
}

// forced returns the one byte that has to come next, if there is such.
func (a *automaton) forced(id int32) (b byte, ok bool) {
	var all byteSet
	s, count := a.open(id), 0
	for _, at := range s.waiting {
		for i, word := range at.top.bytes {
			all[i] |= word
		}
	}
	for i, word := range all {
		if count += bits.OnesCount64(word); word != 0 {
			b = byte(64*i + bits.TrailingZeros64(word))
		}
	}
	return b, count == 1 && !s.accepts
}

// Has reports whether a text is one of an expression's.
func (e *Expression) Has(text string) bool {
	if e == nil {
		return false
	}
	var a automaton
	a.reset()
	at := a.stateOf([]*stack{a.push(e, nil)})
	for _, b := range []byte(text) {
		if stacks := a.states[at].stacks; len(a.states) > mostStates {
			a.reset()
			at = a.stateOf(stacks)
		}
		at = a.step(at, b)
	}
	return a.open(at).accepts
}
