package jinja

func (p *parser) subscript() suffix {
	if p.accept(".") {
		if p.tokens[0].kind == numberLiteral {
			index := parseNumber(p.next().text)
			return func(s *scope, value any) any { return s.item(value, index) }
		}
		name := p.name()
		return func(s *scope, value any) any { return s.member(value, name) }
	}
	p.expect("[")
	if p.at("]") {
		failf("an index is missing")
	}
	var parts []expression
	for more := true; more; more = len(parts) < 3 && p.accept(":") {
		part := constant(nil)
		if !p.at(":", "]") {
			part = p.expression()
		}
		parts = append(parts, part)
	}
	if p.expect("]"); len(parts) == 1 {
		return func(s *scope, value any) any { return s.item(value, parts[0](s)) }
	}
	parts = append(parts, constant(nil))
	return func(s *scope, value any) any { return s.slice(value, parts[0](s), parts[1](s), parts[2](s)) }
}

// arguments parses what follows the opening bracket of a call.
func (p *parser) arguments() func(*scope) arguments {
	var adders []func(*scope, *arguments)
	p.separated(")", func() {
		kind := ""
		if p.at("*", "**") {
			kind = p.next().text
		} else if p.tokens[0].isName() && p.then("=") {
			kind = p.name()
			p.next()
		}
		value := p.expression()
		adders = append(adders, func(s *scope, a *arguments) { a.add(s.run, kind, value(s)) })
	})
	return func(s *scope) (a arguments) {
		for _, add := range adders {
			add(s, &a)
		}
		return a
	}
}

// add takes an argument after "*", "**", a name or nothing.
func (a *arguments) add(r *run, kind string, value any) {
	switch kind {
	case "":
		a.values = append(a.values, value)
	case "*":
		items := r.items(value)
		r.reserve(len(items), valueBytes)
		a.values = append(a.values, items...)
	case "**":
		d := as[*dict](value, "a mapping")
		for i, key := range d.keys {
			a.named.set(r, textOf(key), d.values[i])
		}
	default:
		a.named.set(r, kind, value)
	}
}

func noArguments(*scope) arguments { return arguments{} }

// filter leaves an unknown name to fail when it is reached, as Jinja does within an "if".
func (p *parser) filter() suffix {
	name, given := p.name(), noArguments
	if p.accept("(") {
		given = p.arguments()
	}
	return func(s *scope, value any) any { return s.filter(name, value, given(s)) }
}

func (p *parser) test() suffix {
	negated := p.accept("not")
	name, given := p.name(), noArguments
	switch t := p.tokens[0]; {
	case p.accept("("):
		given = p.arguments()
	case t.is("is"):
		failf("tests cannot be chained")
	case t.isName() && !t.is("else", "or", "and") || t.kind == stringLiteral || t.kind == numberLiteral || t.is("[", "{"):
		only := p.unary(false)
		given = func(s *scope) arguments { return arguments{values: []any{only(s)}} }
	}
	return func(s *scope, value any) any { return s.test(name, value, given(s)) != negated }
}
