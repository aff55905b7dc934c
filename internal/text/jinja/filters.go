package jinja

import (
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

var filtersWithOptions = map[string]func(*run, any, arguments) any{
	"tojson": filterToJSON, "int": filterInt, "float": filterFloat, "round": filterRound,
	"indent": filterIndent, "truncate": filterTruncate,
}

func (r *run) filter(name string, value any, a arguments) any {
	r.step(1)
	if filter, ok := filtersWithOptions[name]; ok {
		return filter(r, value, a)
	}
	switch name {
	case "default", "d":
		if given := a.bind("default_value", defaultText(""), "boolean", false); is[undefined](value) || truth(given[1]) && !truth(value) {
			return given[0]
		}
		return value
	case "upper", "lower", "capitalize":
		return r.stringMethod(like(value, r.text(value)), name, a)
	case "trim":
		return r.stringMethod(like(value, r.text(value)), "strip", a)
	case "center":
		return r.stringMethod(like(value, r.text(value)), name, arguments{values: a.bind("width", 80)})
	case "replace":
		given := a.bind("old", "new", "count", nil)
		if given[0], given[1] = r.text(given[0]), r.text(given[1]); given[2] == nil {
			given[2] = -1
		}
		return r.stringMethod(r.text(value), name, arguments{values: given})
	case "format":
		if len(a.named.keys) > 0 && len(a.values) == 0 {
			return r.calculate("%", like(value, r.text(value)), &a.named)
		}
		arguments{named: a.named}.bind()
		return r.calculate("%", like(value, r.text(value)), r.newList(tupleKind, a.values))
	case "attr":
		name := textOf(a.bind("name")[0])
		if found, ok := r.attribute(defined(value), name); ok {
			return found
		}
		return undefined{name: name}
	}
	if result, ok := r.sequenceFilter(name, value, a); ok {
		return result
	}
	result := r.plainFilter(name, value)
	a.bind()
	return result
}

func (r *run) plainFilter(name string, value any) any {
	switch name {
	case "length", "count":
		return r.length(value)
	case "string":
		return like(value, r.text(value))
	case "safe":
		return markup(r.text(value))
	case "escape", "e":
		return r.escape(value)
	case "forceescape":
		return r.escape(r.text(value))
	case "abs":
		if f, ok := value.(float64); ok {
			return math.Abs(f)
		}
		return r.calculate("*", value, wide(value).Sign())
	case "title":
		inWord := func(c rune) bool { return !isSpace(c) && !strings.ContainsRune("-({[<", c) }
		return r.changeCase(r.text(value), func(text string) string {
			return eachWord(text, inWord, func(word string) string {
				_, first := utf8.DecodeRuneInString(word)
				return upper(word[:first]) + lower(word[first:])
			})
		})
	case "wordcount":
		count := 0
		for range strings.FieldsFuncSeq(r.scan(r.text(value)), func(c rune) bool { return c != '_' && !unicode.In(c, unicode.L, unicode.N) }) {
			count++
		}
		return count
	case "list":
		return r.newList(plainKind, r.items(value))
	case "first", "last":
		return r.end(name, value)
	case "reverse":
		return r.reverse(value)
	case "items":
		return &generator{fill: func() []any {
			if is[undefined](value) {
				return nil
			}
			return as[*dict](value, "a mapping").pairs(r)
		}}
	}
	failf("the filter %.40q is not supported", name)
	return nil
}

func filterIndent(r *run, value any, a arguments) any {
	given := a.bind("width", 4, "first", false, "blank", false)
	margin := r.indentation(given[0])
	var indented strings.Builder
	for i, line := range r.lines(r.scan(textOf(value))+"\n", false) {
		if i > 0 {
			r.write(&indented, "\n")
		}
		if i == 0 && truth(given[1]) || i > 0 && (line != "" || truth(given[2])) {
			r.write(&indented, margin)
		}
		r.write(&indented, line)
	}
	return like(value, indented.String())
}

func filterTruncate(r *run, value any, a arguments) any {
	given := a.bind("length", 255, "killwords", false, "end", defaultText("..."), "leeway", 5)
	kept, leeway := whole(given[0])-r.length(given[2]), whole(given[3])
	if kept < 0 || leeway < 0 {
		failf("truncate has no room for its end")
	}
	if r.length(value)-leeway <= whole(given[0]) {
		return value
	}
	text := r.slice(as[string](value, "a plain string"), 0, kept, nil).(string)
	if space := strings.LastIndexByte(text, ' '); space >= 0 && !truth(given[1]) {
		text = text[:space]
	}
	return r.calculate("+", text, given[2])
}
