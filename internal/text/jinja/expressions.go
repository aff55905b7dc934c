package jinja

type expression func(*scope) any

// A suffix makes one value of another, as an index, a call or a filter does.
type suffix func(*scope, any) any

var constants = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func constant(value any) expression {
	return func(s *scope) any {
		s.step(1)
		return value
	}
}

func sequence(kind listKind, items []expression) expression {
	return func(s *scope) any {
		values := make([]any, len(items))
		for i, item := range items {
			values[i] = item(s)
		}
		return s.newList(kind, values)
	}
}

// tuple parses an item, or several with commas.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && !p.at("}}", "%}", ")") {
		items = append(items, item())
	}
	return sequence(tupleKind, items)
}

func (p *parser) expression() expression {
	defer p.restore(p.depth)
	value := p.disjunction()
	for p.accept("if") {
		p.deeper()
		then, test, otherwise := value, p.disjunction(), constant(undefined{name: "else"})
		if p.accept("else") {
			otherwise = p.expression()
		}
		value = func(s *scope) any {
			if truth(test(s)) {
				return then(s)
			}
			return otherwise(s)
		}
	}
	return value
}

func (p *parser) disjunction() expression {
	return p.logic("or", func() expression { return p.logic("and", p.negation) })
}

func (p *parser) logic(operator string, operand func() expression) expression {
	operands := []expression{operand()}
	for p.accept(operator) {
		operands = append(operands, operand())
	}
	if len(operands) == 1 {
		return operands[0]
	}
	return func(s *scope) (value any) {
		for _, operand := range operands {
			if value = operand(s); truth(value) == (operator == "or") {
				break
			}
		}
		return value
	}
}

func (p *parser) negation() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.restore(p.depth)
	p.deeper()
	operand := p.negation()
	return func(s *scope) any { return !truth(operand(s)) }
}

func (p *parser) comparison() expression {
	first := p.arithmetic(0)
	var operators []string
	var operands []expression
	for p.at("==", "!=", "<", "<=", ">", ">=", "in") || p.at("not") && p.then("in") {
		operator := p.next().text
		if operator == "not" {
			operator += " " + p.next().text
		}
		operators, operands = append(operators, operator), append(operands, p.arithmetic(0))
	}
	if operators == nil {
		return first
	}
	return func(s *scope) any {
		left := first(s)
		for i, operand := range operands {
			right := operand(s)
			if !s.compare(operators[i], left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

// precedence rises. Unlike in Python, all of these group from the left.
var precedence = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) arithmetic(level int) expression {
	if level == len(precedence) {
		return p.unary(true)
	}
	first := p.arithmetic(level + 1)
	var steps []suffix
	for p.at(precedence[level]...) {
		operator, right := p.next().text, p.arithmetic(level+1)
		steps = append(steps, func(s *scope, left any) any { return s.calculate(operator, left, right(s)) })
	}
	return chain(first, steps)
}

func chain(first expression, steps []suffix) expression {
	if steps == nil {
		return first
	}
	return func(s *scope) any {
		s.step(len(steps))
		value := first(s)
		for _, step := range steps {
			value = step(s, value)
		}
		return value
	}
}

func (p *parser) unary(withFilters bool) expression {
	defer p.restore(p.depth)
	p.deeper()
	var steps []suffix
	var first expression
	if p.at("-", "+") {
		sign := map[string]int{"-": -1, "+": 1}[p.next().text]
		first, steps = p.unary(false), []suffix{func(s *scope, value any) any { return s.calculate("*", number(value), sign) }}
	} else {
		first = p.primary()
	}
	for filtered := false; ; {
		switch {
		case p.accept("("):
			given := p.arguments()
			steps = append(steps, func(s *scope, callee any) any { return s.call(callee, given(s)) })
		case !filtered && p.at(".", "["):
			steps = append(steps, p.subscript())
		case withFilters && p.accept("|"):
			steps, filtered = append(steps, p.filter()), true
		case withFilters && p.accept("is"):
			steps, filtered = append(steps, p.test()), true
		default:
			return chain(first, steps)
		}
	}
}

func (p *parser) primary() expression {
	switch t := p.next(); {
	case t.isName():
		if value, ok := constants[t.text]; ok {
			return constant(value)
		}
		p.noteRead(t.text)
		return func(s *scope) any { return s.get(t.text) }
	case t.kind == stringLiteral:
		for p.tokens[0].kind == stringLiteral {
			t.text += p.next().text
		}
		return constant(t.text)
	case t.kind == numberLiteral:
		return constant(parseNumber(t.text))
	case t.is("(") && p.accept(")"):
		return sequence(tupleKind, nil)
	case t.is("("):
		value := p.tuple(p.expression)
		p.expect(")")
		return value
	case t.is("["):
		var items []expression
		p.separated("]", func() { items = append(items, p.expression()) })
		return sequence(plainKind, items)
	case t.is("{"):
		return p.dictionary()
	default:
		failf("unexpected %.40q", t.text)
		return nil
	}
}

func (p *parser) dictionary() expression {
	var keys, values []expression
	p.separated("}", func() {
		keys = append(keys, p.expression())
		p.expect(":")
		values = append(values, p.expression())
	})
	return func(s *scope) any {
		d := &dict{}
		for i, key := range keys {
			d.set(s.run, key(s), values[i](s))
		}
		return d
	}
}
