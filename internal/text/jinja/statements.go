package jinja

import (
	"slices"
	"strings"
)

// A signal says how a block ended.
type signal int

const (
	finished signal = iota
	broken
	continued
)

type block func(*scope) signal

func (p *parser) template() block {
	p.enter(false)
	body, _ := p.body()
	return p.leave(body)
}

// body parses up to a tag with one of some names, and returns that name. Without names it parses to the end.
func (p *parser) body(ends ...string) (body block, end string) {
	defer p.restore(p.depth)
	p.deeper()
	var parts []block
	var lines []int
	for {
		t := p.next()
		if t.kind == endOfTemplate && len(ends) > 0 {
			failf("%q is missing", ends[len(ends)-1])
		} else if t.kind == endOfTemplate {
			break
		} else if t.is("{%") && p.at(ends...) {
			end = p.name()
			break
		}
		parts, lines = append(parts, p.part(t)), append(lines, t.line)
	}
	return func(s *scope) signal {
		s.step(1 + len(parts))
		for i, part := range parts {
			s.line = lines[i]
			if ended := part(s); ended != finished {
				return ended
			}
		}
		return finished
	}, end
}

// rest parses the end of a tag and the body that it opens.
func (p *parser) rest(ends ...string) (block, string) {
	p.accept(":")
	p.expect("%}")
	return p.body(ends...)
}

// framed is rest for a body with variables of its own, of which some are given.
func (p *parser) framed(inLoop bool, given []string, ends ...string) (block, string) {
	f := p.enter(inLoop)
	for _, name := range given {
		f.used[name] = true
	}
	body, end := p.rest(ends...)
	return p.leave(body), end
}

func printing(value expression) block {
	return func(s *scope) signal {
		text := s.text(value(s))
		s.write(s.out, text)
		return finished
	}
}

func (p *parser) part(t token) block {
	if t.kind == plainText {
		return printing(constant(t.text))
	}
	if t.is("{{") {
		value := p.tuple(p.expression)
		p.expect("}}")
		return printing(value)
	}
	statement := p.statement(p.name())
	p.expect("%}")
	return statement
}

func (p *parser) statement(name string) block {
	switch name {
	case "if":
		return p.condition()
	case "for":
		return p.loop()
	case "set":
		return p.assignment()
	case "with":
		return p.with()
	case "macro":
		return p.macroDefinition()
	case "call":
		return p.callBlock()
	case "filter":
		return p.filtered(p.filter(), "endfilter", func(s *scope, value any) { printing(constant(value))(s) })
	case "generation":
		body, _ := p.framed(false, nil, "endgeneration")
		return func(s *scope) signal { return body(s.inner()) }
	case "break", "continue":
		if !p.frame.inLoop {
			failf("%q is outside a loop", name)
		}
		ended := map[string]signal{"break": broken, "continue": continued}[name]
		return func(*scope) signal { return ended }
	}
	failf("the tag %.40q is not supported here", name)
	return nil
}

func (p *parser) condition() block {
	var tests []expression
	var bodies []block
	for end, branches := "elif", p.frame.branches; end != "endif"; p.frame.branches = branches {
		test, ends := constant(true), []string{"endif"}
		if end == "elif" {
			test, ends = p.tuple(p.disjunction), []string{"elif", "else", "endif"}
		}
		p.frame.branches++
		var body block
		body, end = p.rest(ends...)
		tests, bodies = append(tests, test), append(bodies, body)
	}
	return func(s *scope) signal {
		for i, test := range tests {
			if truth(test(s)) {
				return bodies[i](s)
			}
		}
		return finished
	}
}

// A target is what "set" or "for" assigns to.
type target struct {
	names  []string
	assign func(s *scope, value any)
}

func (p *parser) target() target {
	defer p.restore(p.depth)
	p.deeper()
	var parts []target
	unpacks := false
	for !p.at("=", "in", ")", "%}", "|") {
		if parts = append(parts, p.singleTarget()); !p.accept(",") {
			break
		}
		unpacks = true
	}
	if len(parts) == 0 {
		failf("a name is missing")
	} else if !unpacks {
		return parts[0]
	}
	var names []string
	for _, part := range parts {
		names = append(names, part.names...)
	}
	return target{names, func(s *scope, value any) {
		items := s.items(value)
		if len(items) != len(parts) {
			failf("%d values do not fit %d names", len(items), len(parts))
		}
		for i, part := range parts {
			part.assign(s, items[i])
		}
	}}
}

func (p *parser) singleTarget() target {
	if p.accept("(") {
		inner := p.target()
		p.expect(")")
		return inner
	}
	name := p.name()
	if _, isConstant := constants[name]; isConstant {
		failf("%s cannot be set", name)
	}
	if !p.accept(".") {
		return target{[]string{name}, func(s *scope, value any) { s.set(name, value) }}
	}
	p.noteRead(name)
	key := p.name()
	return target{nil, func(s *scope, value any) {
		space, ok := s.get(name).(*namespace)
		if !ok {
			failf("%s is no namespace, so %s.%s cannot be set", name, name, key)
		}
		space.set(s.run, key, value)
	}}
}

func (p *parser) assignment() (statement block) {
	to := p.target()
	if p.accept("=") {
		value := p.tuple(p.expression)
		statement = func(s *scope) signal {
			to.assign(s, value(s))
			return finished
		}
	} else {
		statement = p.filtered(nil, "endset", to.assign)
	}
	for _, name := range to.names {
		p.noteSet(name)
	}
	return statement
}

// filtered parses more filters and a body, whose filtered text goes to take.
func (p *parser) filtered(first suffix, end string, take func(*scope, any)) block {
	filters := slices.DeleteFunc([]suffix{first}, func(f suffix) bool { return f == nil })
	for p.accept("|") {
		filters = append(filters, p.filter())
	}
	body, _ := p.framed(p.frame.inLoop, nil, end)
	return func(s *scope) signal {
		inner := s.inner()
		text, ended := inner.capture(body)
		if ended == finished {
			var value any = text
			for _, filter := range filters {
				value = filter(inner, value)
			}
			take(s, value)
		}
		return ended
	}
}

func (p *parser) with() block {
	var names []string
	var values []expression
	for !p.at("%}") {
		if len(names) > 0 {
			p.expect(",")
		}
		names = append(names, p.name())
		p.expect("=")
		values = append(values, p.expression())
	}
	body, _ := p.framed(p.frame.inLoop, names, "endwith")
	return func(s *scope) signal {
		inner := s.inner()
		for i, value := range values {
			inner.set(names[i], value(s))
		}
		return body(inner)
	}
}

// A namespace is the one value that can change.
type namespace struct {
	members dict
	// printing marks one whose members are being printed, as it may be among them.
	printing bool
}

func (n *namespace) set(r *run, key, value any) {
	if name, _ := key.(string); strings.HasPrefix(name, "_") {
		failf("a namespace cannot hold %.40q, which starts with an underscore", name)
	}
	n.members.set(r, key, value)
}
