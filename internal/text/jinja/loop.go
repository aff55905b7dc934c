package jinja

import "slices"

type forLoop struct {
	to              target
	test            expression
	body, otherwise block
	recursive       bool
}

func (p *parser) loop() block {
	l := &forLoop{to: p.target()}
	p.expect("in")
	source := p.tuple(p.disjunction)
	if p.accept("if") {
		p.enter(false)
		l.test = p.expression()
		p.leave(nil)
	}
	l.recursive = p.accept("recursive")
	var end string
	if l.body, end = p.framed(true, append(slices.Clone(l.to.names), "loop"), "else", "endfor"); end == "else" {
		l.otherwise, _ = p.framed(p.frame.inLoop && !l.recursive, nil, "endfor")
	}
	return func(s *scope) signal { return l.run(s, source(s), 0) }
}

func (l *forLoop) run(s *scope, source any, depth int) signal {
	state := &loopState{forLoop: l, scope: s, untested: s.items(source), depth: depth}
	if l.test == nil {
		state.items, state.untested = state.untested, nil
	}
	// In Jinja, "else" also runs if "break" or "continue" cut every turn short.
	completed := false
	for ; state.has(state.index); state.index++ {
		turn := s.inner()
		l.to.assign(turn, state.items[state.index])
		turn.set("loop", state)
		ended := l.body(turn)
		if completed = completed || ended == finished; ended == broken {
			break
		}
	}
	if !completed && l.otherwise != nil {
		return l.otherwise(s.inner())
	}
	return finished
}

// A loopState is the variable "loop".
type loopState struct {
	*forLoop
	scope *scope
	// The test comes as late as it can, since the body may change a namespace that it reads.
	items, untested []any
	index, depth    int
	// changed has the latest arguments of the method of that name.
	changed any
}

func (l *loopState) has(index int) bool {
	for index >= len(l.items) && len(l.untested) > 0 {
		item, trial := l.untested[0], l.scope.inner()
		l.untested = l.untested[1:]
		if l.to.assign(trial, item); truth(l.test(trial)) {
			l.scope.reserve(1, valueBytes)
			l.items = append(l.items, item)
		}
	}
	return index >= 0 && index < len(l.items)
}

func (l *loopState) length() int {
	l.has(len(l.items) + len(l.untested))
	return len(l.items)
}

func (l *loopState) neighbour(name string, offset int) any {
	if !l.has(l.index + offset) {
		return undefined{name: name}
	}
	return l.items[l.index+offset]
}

func (l *loopState) attribute(name string) (any, bool) {
	switch name {
	case "index0":
		return l.index, true
	case "index":
		return l.index + 1, true
	case "revindex0":
		return l.length() - l.index - 1, true
	case "revindex":
		return l.length() - l.index, true
	case "first":
		return l.index == 0, true
	case "last":
		return !l.has(l.index + 1), true
	case "length":
		return l.length(), true
	case "depth0":
		return l.depth, true
	case "depth":
		return l.depth + 1, true
	case "previtem":
		return l.neighbour(name, -1), true
	case "nextitem":
		return l.neighbour(name, 1), true
	case "cycle":
		return &function{name, func(_ *run, a arguments) any {
			if len(a.values) == 0 {
				failf("cycle needs values")
			}
			return a.values[l.index%len(a.values)]
		}}, true
	case "changed":
		return &function{name, func(r *run, a arguments) any {
			before := l.changed
			l.changed = r.newList(tupleKind, a.values)
			return !r.equal(before, l.changed, 0)
		}}, true
	}
	return nil, false
}

func (l *loopState) recurse(a arguments) any {
	if !l.recursive {
		failf("the loop is not marked recursive")
	}
	source := a.bind("iterable")[0]
	return l.scope.callBody(func(s *scope) signal { return l.run(s, source, l.depth+1) })
}
