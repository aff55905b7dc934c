package jinja

import "slices"

// A function is a macro, a global or a method with its receiver.
type function struct {
	name string
	call func(*run, arguments) any
}

type arguments struct {
	values []any
	named  dict
}

// bind returns the values of some parameters. One whose name is followed by no string has that as its default.
func (a arguments) bind(parameters ...any) []any {
	var bound []any
	byName := 0
	for i, parameter := range parameters {
		name, isName := parameter.(string)
		if !isName {
			continue
		}
		value, given := a.named.get(name)
		switch {
		case len(bound) < len(a.values):
			value = a.values[len(bound)]
		case given:
			byName++
		case i+1 < len(parameters) && !is[string](parameters[i+1]):
			value = parameters[i+1]
		default:
			failf("the argument %s is missing", name)
		}
		if text, ok := value.(defaultText); ok {
			value = string(text)
		}
		bound = append(bound, value)
	}
	if len(a.values) > len(bound) || byName < len(a.named.keys) {
		failf("a call has an argument too many, or one that is not supported")
	}
	return bound
}

// A defaultText is a string that bind does not take for a name.
type defaultText string

func (r *run) call(callee any, a arguments) any {
	r.step(1)
	switch f := defined(callee).(type) {
	case *function:
		return f.call(r, a)
	case *loopState:
		return f.recurse(a)
	}
	failf("%s cannot be called", describe(callee))
	return nil
}

func (s *scope) callBody(body block) string {
	if s.calls++; s.calls > maxCalls {
		failf("macros call each other more than %d deep", maxCalls)
	}
	line := s.line
	text, _ := s.capture(body)
	s.calls, s.line = s.calls-1, line
	return text
}

type macro struct {
	name       string
	parameters []string
	// defaults has nil for a parameter without one.
	defaults []expression
	body     block
	// reads says which of varargs, kwargs and caller the body takes.
	reads map[string]bool
}

// signature leaves the macro's frame for finish to enter again, as a call may come between the two.
func (p *parser) signature(name string) (m *macro, finish func(end string)) {
	m = &macro{name: name}
	f := p.enter(false)
	if p.accept("(") {
		p.separated(")", func() {
			var fallback expression
			parameter := p.name()
			if f.used[parameter] = true; p.accept("=") {
				fallback = p.expression()
			} else if len(m.defaults) > 0 && m.defaults[len(m.defaults)-1] != nil {
				failf("the parameter %s needs a default", parameter)
			}
			m.parameters, m.defaults = append(m.parameters, parameter), append(m.defaults, fallback)
		})
	}
	p.frame = f.outer
	return m, func(end string) {
		p.frame = f
		body, _ := p.rest(end)
		m.body, m.reads = p.leave(body), f.inside
	}
}

func (p *parser) macroDefinition() block {
	m, finish := p.signature(p.name())
	finish("endmacro")
	p.noteSet(m.name)
	return func(s *scope) signal {
		s.set(m.name, m.within(s))
		return finished
	}
}

func (p *parser) callBlock() block {
	m, finish := p.signature("caller")
	callee := p.primary()
	p.expect("(")
	given := p.arguments()
	finish("endcall")
	return printing(func(s *scope) any {
		a := given(s)
		a.named.set(s.run, "caller", m.within(s))
		return s.call(callee(s), a)
	})
}

// within returns the macro as a value that sees the variables of a scope.
func (m *macro) within(home *scope) *function {
	return &function{m.name, func(_ *run, a arguments) any {
		return home.inner().callBody(func(s *scope) signal {
			m.bind(s, a)
			return m.body(s)
		})
	}}
}

func (m *macro) takes(name string) bool { return m.reads[name] && !slices.Contains(m.parameters, name) }

func (m *macro) bind(s *scope, a arguments) {
	s.step(len(m.parameters) * (1 + len(a.named.keys)))
	byPlace, others := min(len(a.values), len(m.parameters)), &dict{}
	if m.takes("varargs") {
		s.set("varargs", s.newList(tupleKind, a.values[byPlace:]))
	} else if len(a.values) > byPlace {
		failf("the macro %s takes at most %d arguments", m.name, byPlace)
	}
	if m.takes("caller") {
		s.set("caller", undefined{name: "caller"})
	}
	for i, key := range a.named.keys {
		if name := key.(string); slices.Contains(m.parameters[byPlace:], name) || name == "caller" && m.takes(name) {
			s.set(name, a.named.values[i])
		} else if others.set(s.run, key, a.named.values[i]); !m.takes("kwargs") {
			failf("the macro %s takes no argument %.40q", m.name, name)
		}
	}
	if m.takes("kwargs") {
		s.set("kwargs", others)
	}
	var missing []int
	for i, name := range m.parameters {
		if i < byPlace {
			s.set(name, a.values[i])
		} else if _, given := a.named.get(name); !given {
			s.set(name, undefined{name: name})
			missing = append(missing, i)
		}
	}
	for _, i := range missing {
		if m.defaults[i] != nil {
			s.set(m.parameters[i], m.defaults[i](s))
		}
	}
}
