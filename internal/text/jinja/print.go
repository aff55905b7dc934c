package jinja

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// text is Python's str.
func (r *run) text(value any) string {
	if text, ok := asText(value); ok || is[undefined](value) {
		return text
	}
	return r.repr(value)
}

func (r *run) repr(value any) string {
	p := printer{run: r}
	p.python(value, 0)
	return p.String()
}

type printer struct {
	*run
	strings.Builder
}

func (p *printer) print(texts ...string) {
	for _, text := range texts {
		p.write(&p.Builder, text)
	}
}

func (p *printer) python(value any, depth int) {
	p.visit(depth)
	each := func(opening string, count int, closing string, item func(int)) {
		p.print(opening)
		for i := range count {
			if i > 0 {
				p.print(", ")
			}
			item(i)
		}
		p.print(closing)
	}
	switch v := value.(type) {
	case nil:
		p.print("None")
	case undefined:
		p.print("Undefined")
	case bool:
		p.print(map[bool]string{false: "False", true: "True"}[v])
	case int, *big.Int:
		p.step(wide(v).BitLen() / 8)
		p.print(fmt.Sprint(v))
	case float64:
		p.print(floatText(v))
	case string:
		p.pythonString(v)
	case markup:
		each("Markup(", 1, ")", func(int) { p.pythonString(string(v)) })
	case *list:
		opening, closing := v.brackets()
		each(opening, len(v.items), closing, func(i int) { p.python(v.items[i], depth+1) })
	case *dict:
		each("{", len(v.keys), "}", func(i int) {
			p.python(v.keys[i], depth+1)
			p.print(": ")
			p.python(v.values[i], depth+1)
		})
	case *namespace:
		if v.printing {
			p.print("<Namespace {...}>")
			return
		}
		v.printing = true
		each("<Namespace ", 1, ">", func(int) { p.python(&v.members, depth+1) })
		v.printing = false
	default:
		failf("%s cannot be printed", describe(value))
	}
}

func (l *list) brackets() (opening, closing string) {
	switch {
	case l.kind == rangeKind:
		failf("a range cannot be printed")
	case l.kind == tupleKind && len(l.items) == 1:
		return "(", ",)"
	case l.kind == tupleKind:
		return "(", ")"
	case l.isView():
		return string(l.kind) + "([", "])"
	}
	return "[", "]"
}

// quoted prints a text between quotes, with the escapes that a function gives, or else as it is.
func (p *printer) quoted(text string, quote rune, escape func(rune) string) {
	p.print(string(quote))
	start := 0
	for at, c := range p.scan(text) {
		escaped := escape(c)
		if c == quote || c == '\\' {
			escaped = `\` + string(c)
		}
		if escaped != "" {
			p.step(1)
			p.print(text[start:at], escaped)
			start = min(at+len(string(c)), len(text))
		}
	}
	p.print(text[start:], string(quote))
}

func (p *printer) pythonString(text string) {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	p.quoted(text, quote, func(c rune) string {
		switch {
		case unicode.IsPrint(c):
			return ""
		case c <= 0xff && c != '\n' && c != '\r' && c != '\t':
			return fmt.Sprintf(`\x%02x`, c)
		}
		return strings.Trim(strconv.QuoteRune(c), "'")
	})
}

// A jsonPrinter is Python's json.dumps.
type jsonPrinter struct {
	printer
	onlyASCII, sorted             bool
	comma, colon, newline, indent string
}

func filterToJSON(r *run, value any, a arguments) any {
	given := a.bind("ensure_ascii", false, "indent", nil, "separators", nil, "sort_keys", false)
	p := jsonPrinter{printer: printer{run: r}, onlyASCII: truth(given[0]), sorted: truth(given[3]), comma: ", ", colon: ": "}
	if given[1] != nil {
		p.comma, p.newline, p.indent = ",", "\n", r.indentation(given[1])
	}
	if given[2] != nil {
		separators := arguments{values: r.items(given[2])}.bind("comma", "colon")
		p.comma, p.colon = textOf(separators[0]), textOf(separators[1])
	}
	p.json(value, 0)
	return p.String()
}

// indentation is a text, or so many spaces.
func (r *run) indentation(width any) string {
	if text, ok := asText(width); ok {
		return text
	}
	return r.calculate("*", " ", width).(string)
}

var jsonWords = strings.NewReplacer("None", "null", "True", "true", "False", "false", "nan", "NaN", "inf", "Infinity")

func (p *jsonPrinter) json(value any, depth int) {
	p.visit(depth)
	d, isDict := value.(*dict)
	l, _ := value.(*list)
	switch text, isText := asText(value); {
	case isText:
		p.quoted(text, '"', p.escape)
	case value == nil || isNumber(value):
		p.print(jsonWords.Replace(p.repr(value)))
	case l.grows():
		p.container("[", l.items, "]", depth, func(item any) { p.json(item, depth+1) })
	case isDict:
		keys := d.keys
		if p.sorted {
			keys = slices.SortedFunc(slices.Values(keys), func(a, b any) int { return p.order(a, b, 0) })
		}
		p.container("{", keys, "}", depth, func(key any) {
			item, _ := d.get(key)
			if key == nil || isNumber(key) {
				key = jsonWords.Replace(p.repr(key))
			}
			p.quoted(textOf(key), '"', p.escape)
			p.print(p.colon)
			p.json(item, depth+1)
		})
	default:
		failf("tojson cannot write %s", describe(value))
	}
}

func (p *jsonPrinter) container(opening string, items []any, closing string, depth int, item func(any)) {
	margin := func(depth int) {
		p.print(p.newline)
		for i := 0; i < depth && p.indent != ""; i++ {
			p.print(p.indent)
		}
	}
	p.print(opening)
	for i := range items {
		margin(depth + 1)
		if item(items[i]); i < len(items)-1 {
			p.print(p.comma)
		} else {
			margin(depth)
		}
	}
	p.print(closing)
}

func (p *jsonPrinter) escape(c rune) (escaped string) {
	if c >= ' ' && (c <= '~' || !p.onlyASCII) {
		return ""
	}
	if at := strings.IndexRune("\b\f\n\r\t", c); at >= 0 {
		return `\` + "bfnrt"[at:at+1]
	}
	for _, unit := range utf16.AppendRune(nil, c) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}
