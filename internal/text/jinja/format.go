package jinja

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A layout says how "%" or str.format writes one value.
type layout struct {
	fill, align, sign, verb string
	grouped                 bool
	// precision is -1 where none is given.
	width, precision int
}

var (
	percentField = regexp.MustCompile(`(?s)%(?:\(([^()]*)\))?([-+ 0]*)(\d{0,6})(\.\d{0,4})?(.?)`)
	bracesField  = regexp.MustCompile(`\{\{|\}\}|\{(\w*)(![rs])?(?::([^{}]*))?\}|[{}]`)
	bracesLayout = regexp.MustCompile(`^(?:(.)?([<>^]))?([-+ ]?)(0?)(\d{0,6})(,?)(\.\d{1,4})?([sdfegxXob%]?)$`)
)

func sizes(width, precision string) (int, int) {
	wide, _ := strconv.Atoi(width) // nothing counts as 0
	if precision == "" {
		return wide, -1
	}
	places, _ := strconv.Atoi(precision[1:])
	return wide, places
}

// substitute replaces each match of a pattern by what a function makes of its groups.
func (r *run) substitute(pattern *regexp.Regexp, text string, field func(groups []string) string) string {
	const stepsPerByte = 4
	r.step(stepsPerByte * len(text))
	return pattern.ReplaceAllStringFunc(text, func(match string) string { return field(pattern.FindStringSubmatch(match)) })
}

func (r *run) percent(format string, given any) string {
	values := []any{given}
	if l, ok := given.(*list); ok && l.kind == tupleKind {
		values = l.items
	}
	text := r.substitute(percentField, format, func(groups []string) string {
		var value any
		if groups[0] == "%%" {
			return "%"
		} else if groups[1] != "" {
			found, ok := as[*dict](given, "a mapping").get(groups[1])
			if value, values = found, nil; !ok {
				failf("the format needs the key %.40q", groups[1])
			}
		} else if len(values) == 0 {
			failf("the format has too few values")
		} else {
			value, values = values[0], values[1:]
		}
		return r.percentField(value, groups[2], groups[3], groups[4], groups[5])
	})
	// Python lets a value go unused if it could be a mapping.
	l, isList := given.(*list)
	if len(values) > 0 && !is[*dict](given) && !is[undefined](given) && (!isList || l.kind == tupleKind || l.isView()) {
		failf("the format has too many values")
	}
	return text
}

func (r *run) percentField(value any, flags, width, precision, verb string) string {
	l := layout{fill: " ", align: ">", verb: verb}
	l.width, l.precision = sizes(width, precision)
	switch verb {
	case "s":
		value = r.text(value)
	case "r":
		value, l.verb = r.repr(value), "s"
	case "d", "i":
		if l.verb = "d"; is[float64](value) {
			value = truncate(float(value))
		}
	case "f", "e", "g", "x", "X", "o":
	default:
		failf("the format %q is not supported", "%"+verb)
	}
	if strings.Contains(flags, "-") {
		l.align = "<"
	} else if strings.Contains(flags, "0") && l.verb != "s" {
		l.fill, l.align = "0", "="
	}
	for _, sign := range []string{" ", "+"} {
		if strings.Contains(flags, sign) && l.verb != "s" {
			l.sign = sign
		}
	}
	return r.lay(value, l)
}

func (r *run) braces(format string, a arguments) string {
	next := 0
	return r.substitute(bracesField, format, func(groups []string) string {
		if groups[0] == "{{" || groups[0] == "}}" {
			return groups[0][1:]
		}
		value, ok := a.named.get(groups[1])
		place, err := strconv.Atoi(groups[1])
		if groups[1] == "" {
			place, next, err = next, next+1, nil
		}
		if err == nil && place < len(a.values) {
			value, ok = a.values[place], true
		}
		parts := bracesLayout.FindStringSubmatch(groups[3])
		if len(groups[0]) == 1 || !ok || parts == nil {
			failf("the field %.40q has no value, or is not supported", groups[0])
		}
		if groups[2] == "!r" {
			value = r.repr(value)
		} else if groups[2] == "!s" || groups[3] == "" {
			value = r.text(value)
		}
		l := layout{fill: cmp.Or(parts[1], parts[4], " "), align: parts[2], sign: parts[3], grouped: parts[6] != "", verb: parts[8]}
		l.width, l.precision = sizes(parts[5], parts[7])
		if _, isText := asText(value); isText {
			l.align, l.verb = cmp.Or(l.align, "<"), cmp.Or(l.verb, "s")
		} else if parts[4] != "" {
			l.align = cmp.Or(l.align, "=")
		}
		return r.lay(value, l)
	})
}

func (r *run) lay(value any, l layout) string {
	var sign, text string
	if l.verb == "s" && l.sign == "" && !l.grouped {
		if text = textOf(value); l.precision >= 0 {
			text = r.slice(text, 0, l.precision, nil).(string)
		}
	} else {
		text, sign = r.digits(number(value), l), strings.TrimPrefix(l.sign, "-")
		if text[0] == '-' {
			sign, text = "-", text[1:]
		}
	}
	missing := max(l.width-len(sign)-utf8.RuneCountInString(text), 0)
	r.reserve(len(text)+missing*len(l.fill), 1)
	switch l.align {
	case "<":
		return sign + text + strings.Repeat(l.fill, missing)
	case "^":
		return strings.Repeat(l.fill, missing/2) + sign + text + strings.Repeat(l.fill, missing-missing/2)
	case "=":
		return sign + strings.Repeat(l.fill, missing) + text
	}
	return strings.Repeat(l.fill, missing) + sign + text
}

func (r *run) digits(value any, l layout) (text string) {
	places := l.precision
	if places < 0 {
		places = 6
	}
	base, isWhole := map[string]int{"d": 10, "x": 16, "X": 16, "o": 8, "b": 2}[l.verb]
	switch {
	case math.IsInf(float(value), 0) || isNaN(value) || l.grouped && (l.align == "=" || isWhole && base != 10):
	case l.verb == "" && l.precision < 0:
		text = r.repr(value)
	case l.verb == "X" && l.precision < 0:
		text = strings.ToUpper(wide(value).Text(base))
	case isWhole && l.precision < 0:
		text = wide(value).Text(base)
	case l.verb == "%":
		text = strconv.FormatFloat(100*float(value), 'f', places, 64) + "%"
	case l.verb == "f" || l.verb == "e" || l.verb == "g":
		text = strconv.FormatFloat(float(value), l.verb[0], places, 64)
	}
	if text == "" {
		failf("this format of a number is not supported")
	}
	first := strings.IndexAny(text, "0123456789")
	for at := len(text) - len(strings.TrimLeft(text, "-0123456789")) - 3; l.grouped && at > first; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}
