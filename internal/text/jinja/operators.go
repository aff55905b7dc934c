package jinja

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strings"
)

func (r *run) calculate(operator string, a, b any) any {
	if operator == "~" {
		return r.concatenate(r.text(a), r.text(b))
	}
	x, xIsText := asText(a)
	y, yIsText := asText(b)
	first, _ := a.(*list)
	second, _ := b.(*list)
	switch {
	case operator == "+" && xIsText && yIsText && (is[markup](a) || is[markup](b)):
		return markup(r.concatenate(string(r.escape(a)), string(r.escape(b))))
	case operator == "+" && xIsText && yIsText:
		return r.concatenate(x, y)
	case operator == "+" && first.grows() && second.grows() && first.kind == second.kind:
		r.reserve(len(first.items)+len(second.items), valueBytes)
		return &list{first.kind, slices.Concat(first.items, second.items)}
	case operator == "*" && isNumber(a) && !isNumber(b):
		return r.calculate(operator, b, a)
	case operator == "*" && xIsText:
		r.reserve(max(whole(b), 0), len(x))
		return like(a, strings.Repeat(x, max(whole(b), 0)))
	case operator == "*" && first.grows():
		r.reserve(max(whole(b), 0), len(first.items)*valueBytes)
		return &list{first.kind, slices.Repeat(first.items, max(whole(b), 0))}
	case operator == "%" && is[string](a):
		return r.percent(x, b)
	case !isNumber(defined(a)) || !isNumber(defined(b)):
		failf("%s and %s do not go with %s", describe(a), describe(b), operator)
	}
	return r.calculateNumbers(operator, a, b)
}

func (l *list) grows() bool { return l != nil && (l.kind == plainKind || l.kind == tupleKind) }

func (r *run) concatenate(a, b string) string {
	r.reserve(len(a)+len(b), 1)
	return a + b
}

var htmlEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&#34;", "'", "&#39;")

func (r *run) escape(value any) markup {
	if safe, ok := value.(markup); ok {
		return safe
	}
	text := r.text(value)
	r.reserve(len(text), len("&amp;"))
	return markup(htmlEscapes.Replace(text))
}

func (r *run) compare(operator string, a, b any) bool {
	switch operator {
	case "==", "!=":
		return r.equal(a, b, 0) == (operator == "==")
	case "in", "not in":
		return r.contains(b, a) == (operator == "in")
	}
	order := r.order(a, b, 0)
	return !isNaN(a) && !isNaN(b) && (order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && len(operator) == 2)
}

func isNaN(value any) bool { return is[float64](value) && math.IsNaN(float(value)) }

func (r *run) contains(whole, part any) bool {
	switch w := whole.(type) {
	case string, markup:
		return strings.Contains(r.scan(textOf(w)), textOf(part))
	case *dict:
		_, ok := r.lookUp(w, part)
		return ok
	case *generator:
		items := w.rest(r)
		at := slices.IndexFunc(items, func(item any) bool { return r.equal(item, part, 0) })
		if w.left = nil; at >= 0 {
			w.left = items[at+1:]
		}
		return at >= 0
	}
	return slices.ContainsFunc(r.items(whole), func(item any) bool { return r.equal(item, part, 0) })
}

// visit pays for one value within another.
func (r *run) visit(depth int) {
	if r.step(1); depth > maxValueDepth {
		failf("a value is nested more than %d deep", maxValueDepth)
	}
}

func (r *run) equal(a, b any, depth int) bool {
	r.visit(depth)
	switch x := a.(type) {
	case string, markup:
		y, ok := asText(b)
		return ok && len(y) == len(textOf(x)) && r.scan(y) == textOf(x)
	case undefined:
		return is[undefined](b)
	case *list:
		y, ok := b.(*list)
		if ok && x.isView() && y.isView() {
			failf("views of mappings cannot be compared")
		}
		return ok && x.kind == y.kind && slices.EqualFunc(x.items, y.items, func(a, b any) bool { return r.equal(a, b, depth+1) })
	case *dict:
		y, ok := b.(*dict)
		for i := 0; ok && i < len(x.keys); i++ {
			value, has := r.lookUp(y, x.keys[i])
			ok = has && r.equal(x.values[i], value, depth+1)
		}
		return ok && len(x.keys) == len(y.keys)
	}
	if isNumber(a) && isNumber(b) {
		return !isNaN(a) && r.order(a, b, depth) == 0
	}
	return a == b
}

func (r *run) order(a, b any, depth int) int {
	r.visit(depth)
	x, xIsText := asText(a)
	y, yIsText := asText(b)
	first, _ := a.(*list)
	second, _ := b.(*list)
	switch {
	case xIsText && yIsText:
		return strings.Compare(r.scan(x), y)
	case is[int](a) && is[int](b):
		return cmp.Compare(a.(int), b.(int))
	case isNumber(a) && isNumber(b) && (isNaN(a) || isNaN(b)):
		return 1
	case isNumber(a) && isNumber(b):
		return exact(a).Cmp(exact(b))
	case first.grows() && second.grows() && first.kind == second.kind:
		return slices.CompareFunc(first.items, second.items, func(a, b any) int {
			if r.equal(a, b, depth+1) {
				return 0
			}
			return r.order(a, b, depth+1)
		})
	}
	failf("%s and %s have no order", describe(defined(a)), describe(defined(b)))
	return 0
}

func exact(value any) *big.Float {
	if f, ok := value.(float64); ok {
		return big.NewFloat(f)
	}
	return new(big.Float).SetInt(wide(value))
}
