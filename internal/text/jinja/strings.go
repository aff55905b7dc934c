package jinja

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

func upper(text string) string { return cases.Upper(language.Und).String(text) }
func lower(text string) string { return cases.Lower(language.Und).String(text) }

func isCased(c rune) bool { return unicode.In(c, unicode.Lu, unicode.Ll, unicode.Lt) }

func capitalize(text string) string {
	_, first := utf8.DecodeRuneInString(text)
	return cases.Title(language.Und).String(text[:first]) + lower(text[first:])
}

// eachWord changes each run of the characters that pass a test.
func eachWord(text string, inWord func(rune) bool, change func(string) string) string {
	var changed strings.Builder
	for text != "" {
		gap := text[:len(text)-len(strings.TrimLeftFunc(text, func(c rune) bool { return !inWord(c) }))]
		rest := strings.TrimLeftFunc(text[len(gap):], inWord)
		changed.WriteString(gap + change(text[len(gap):len(text)-len(rest)]))
		text = rest
	}
	return changed.String()
}

var caseChanges = map[string]func(string) string{
	"upper": upper, "lower": lower, "capitalize": capitalize,
	"casefold": func(text string) string { return cases.Fold().String(text) },
	"title":    func(text string) string { return eachWord(text, isCased, capitalize) },
}

func only(test func(rune) bool) func(string) bool {
	return func(text string) bool { return text != "" && strings.TrimLeftFunc(text, test) == "" }
}

func onlyCase(test func(rune) bool) func(string) bool {
	return func(text string) bool {
		return strings.ContainsFunc(text, test) && !strings.ContainsFunc(text, func(c rune) bool { return isCased(c) && !test(c) })
	}
}

var textTests = map[string]func(string) bool{
	"isdigit": only(unicode.IsDigit), "isdecimal": only(unicode.IsDigit), "isnumeric": only(unicode.IsNumber),
	"isalpha": only(unicode.IsLetter), "isspace": only(isSpace), "islower": onlyCase(unicode.IsLower), "isupper": onlyCase(unicode.IsUpper),
	"isalnum": only(func(c rune) bool { return unicode.IsLetter(c) || unicode.IsNumber(c) }),
	"isascii": func(text string) bool {
		return !strings.ContainsFunc(text, func(c rune) bool { return c > unicode.MaxASCII })
	},
}

func (r *run) changeCase(text string, change func(string) string) string {
	const mostGrowth = 3
	r.step(len(text) / 4)
	r.reserve(len(text), mostGrowth)
	return change(text)
}

func (r *run) stringMethod(receiver any, name string, a arguments) any {
	text := r.scan(textOf(receiver))
	if change, ok := caseChanges[name]; ok {
		a.bind()
		return like(receiver, r.changeCase(text, change))
	} else if test, ok := textTests[name]; ok {
		a.bind()
		return test(text)
	}
	switch name {
	case "strip", "lstrip", "rstrip":
		return like(receiver, r.strip(text, name, a.bind("chars", nil)[0]))
	case "startswith", "endswith", "find", "rfind", "index", "rindex", "count":
		return r.search(text, name, a)
	}
	if is[markup](receiver) {
		failf("the method %s is not supported after safe or escape", name)
	}
	return r.plainMethod(text, name, a)
}

func (r *run) plainMethod(text, name string, a arguments) any {
	switch name {
	case "split", "rsplit":
		given := a.bind("sep", nil, "maxsplit", -1)
		return r.textList(plainKind, r.split(text, given[0], whole(given[1]), name == "rsplit"))
	case "splitlines":
		return r.textList(plainKind, r.lines(text, truth(a.bind("keepends", false)[0])))
	case "partition", "rpartition":
		separator := textOf(a.bind("sep")[0])
		if parts := r.split(text, separator, 1, name == "rpartition"); len(parts) == 2 {
			return r.textList(tupleKind, []string{parts[0], separator, parts[1]})
		} else if name == "partition" {
			return r.textList(tupleKind, []string{text, "", ""})
		}
		return r.textList(tupleKind, []string{"", "", text})
	case "replace":
		given := a.bind("old", "new", "count", -1)
		old, replacement := textOf(given[0]), textOf(given[1])
		r.reserve(strings.Count(text, old), len(replacement))
		r.reserve(len(text), 1)
		return strings.Replace(text, old, replacement, whole(given[2]))
	case "join":
		return r.join(r.items(a.bind("iterable")[0]), text, textOf)
	case "format":
		return r.braces(text, a)
	case "removeprefix":
		return strings.TrimPrefix(text, textOf(a.bind("prefix")[0]))
	case "removesuffix":
		return strings.TrimSuffix(text, textOf(a.bind("suffix")[0]))
	case "ljust", "rjust", "center":
		given := a.bind("width", "fillchar", defaultText(" "))
		width := whole(given[0])
		missing := max(max(width, 0)-r.length(text), 0)
		left := map[string]int{"rjust": missing, "center": missing/2 + missing&width&1}[name]
		return r.text(r.calculate("*", textOf(given[1]), left)) + text + r.text(r.calculate("*", textOf(given[1]), missing-left))
	case "zfill":
		digits := strings.TrimLeft(text[:min(1, len(text))], "+-") + text[min(1, len(text)):]
		return text[:len(text)-len(digits)] + r.text(r.calculate("*", "0", max(whole(a.bind("width")[0]), 0)-r.length(text))) + digits
	}
	failf("the method %s is not supported", name)
	return nil
}

func (r *run) strip(text, name string, characters any) string {
	drops := isSpace
	if characters != nil {
		set := textOf(characters)
		drops = func(c rune) bool { return strings.ContainsRune(r.scan(set), c) }
	}
	if name != "rstrip" {
		text = strings.TrimLeftFunc(text, drops)
	}
	if name != "lstrip" {
		text = strings.TrimRightFunc(text, drops)
	}
	return text
}

func (r *run) search(text, name string, a arguments) any {
	given, skipped, beyond := a.bind("sub", "start", nil, "end", nil), 0, false
	if given[1] != nil || given[2] != nil {
		length := r.length(text)
		skipped = length - r.length(r.slice(text, given[1], nil, nil))
		beyond = given[1] != nil && whole(given[1]) > length || r.length(r.slice(text, nil, given[2], nil)) < skipped
		text = r.slice(text, given[1], given[2], nil).(string)
	}
	if has, ok := map[string]func(string, string) bool{"startswith": strings.HasPrefix, "endswith": strings.HasSuffix}[name]; ok {
		wanted := given[:1]
		if l, ok := given[0].(*list); ok && l.kind == tupleKind {
			wanted = r.items(l)
		}
		return slices.ContainsFunc(wanted, func(part any) bool { return has(text, r.scan(textOf(part))) && !beyond })
	}
	part, find := textOf(given[0]), strings.Index
	if name[0] == 'r' {
		find = strings.LastIndex
	}
	switch at := find(text, part); {
	case name == "count" && beyond:
		return 0
	case name == "count":
		return strings.Count(text, part)
	case at >= 0 && !beyond:
		return skipped + utf8.RuneCountInString(text[:at])
	case strings.HasSuffix(name, "index"):
		failf("the text does not have %.40q", part)
	}
	return -1
}

func (r *run) textList(kind listKind, texts []string) *list {
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = text
	}
	return r.newList(kind, items)
}

func (r *run) join(items []any, separator string, text func(any) string) string {
	var joined strings.Builder
	for i, item := range items {
		if i > 0 {
			r.write(&joined, separator)
		}
		r.write(&joined, text(item))
	}
	return joined.String()
}

func (r *run) reversed(text string) string { return r.slice(text, nil, nil, -1).(string) }

// split cuts at runs of white space if the separator is nil.
func (r *run) split(text string, separator any, cuts int, fromRight bool) (parts []string) {
	if fromRight {
		if separator != nil {
			separator = r.reversed(textOf(separator))
		}
		for _, part := range slices.Backward(r.split(r.reversed(text), separator, cuts, false)) {
			parts = append(parts, r.reversed(part))
		}
		return parts
	}
	if separator != nil && textOf(separator) == "" {
		failf("the separator is empty")
	}
	for ; ; cuts = max(cuts-1, -1) {
		r.reserve(1, valueBytes)
		r.step(1)
		var at, width int
		if separator != nil {
			at, width = strings.Index(text, textOf(separator)), len(textOf(separator))
		} else if text = strings.TrimLeftFunc(text, isSpace); text == "" {
			return parts
		} else {
			at = strings.IndexFunc(text, isSpace)
		}
		if at < 0 || cuts == 0 {
			return append(parts, text)
		}
		parts, text = append(parts, text[:at]), text[at+width:]
	}
}

func (r *run) lines(text string, keepEnds bool) (lines []string) {
	for text != "" {
		r.reserve(1, valueBytes)
		r.step(1)
		at := strings.IndexAny(text, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if at < 0 {
			return append(lines, text)
		}
		_, width := utf8.DecodeRuneInString(text[at:])
		if strings.HasPrefix(text[at:], "\r\n") {
			width++
		}
		if keepEnds {
			at, width = at+width, 0
		}
		lines, text = append(lines, text[:at]), text[at+width:]
	}
	return lines
}
