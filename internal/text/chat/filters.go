package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// ownFilters replace those of the library that differ from Python's.
var ownFilters = map[string]func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error){
	"tojson": toJSON,
	"trim":   trim,
}

// spaces are what Python's str.isspace takes, which is more than Go does.
const spaces = "\t\n\v\f\r\x1c\x1d\x1e\x1f \u0085\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"

func trim(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	if len(options) > 0 {
		return jinja.Value{}, errors.New("trim takes no options by name")
	}
	var text string
	if args[0].IsString() {
		text = args[0].AsString()
	} else if !args[0].IsUndefined() {
		text = args[0].String()
	}
	if len(args) > 1 {
		return jinja.NewString(strings.Trim(text, args[1].AsString())), nil
	}
	return jinja.NewString(strings.Trim(text, spaces)), nil
}

// toJSON is Python's json.dumps without ensure_ascii: keys keep their order and HTML is not escaped.
func toJSON(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	if len(args) > 1 {
		return jinja.Value{}, errors.New("tojson takes its options by name")
	}
	w := jsonWriter{comma: ", ", colon: ": "}
	for _, name := range slices.Sorted(maps.Keys(options)) { // separators win over indent
		switch value := options[name]; {
		case name == "indent" && value.IsInt():
			w.comma, w.newline, w.indent = ",", "\n", strings.Repeat(" ", int(min(value.AsInt(), 64)))
		case name == "separators" && value.IsList():
			w.comma, w.colon = value.AsList().Get(0).AsString(), value.AsList().Get(1).AsString()
		case value.IsTruthy():
			return jinja.Value{}, fmt.Errorf("tojson: the option %s is not supported", name)
		}
	}
	text, err := w.encode(args[0], w.newline)
	return jinja.NewString(text), err
}

type jsonWriter struct{ comma, colon, newline, indent string }

// encode starts each further line of a value with margin.
func (w jsonWriter) encode(v jinja.Value, margin string) (string, error) {
	var brackets string
	var labels []string
	var items []jinja.Value
	switch {
	case v.IsString():
		return quote(v.AsString()), nil
	case v.IsNone():
		return "null", nil
	case v.IsBool() || v.IsNumber():
		return strings.ToLower(v.String()), nil
	case v.IsList():
		brackets, items, labels = "[]", v.AsList().Items, make([]string, v.AsList().Len())
	case v.IsDict():
		brackets = "{}"
		for _, key := range v.AsDict().Keys {
			labels, items = append(labels, quote(key)+w.colon), append(items, v.AsDict().Data[key])
		}
	default:
		return "", errors.New("tojson: the value is undefined or a function")
	}
	if len(items) == 0 {
		return brackets, nil
	}
	for i, item := range items {
		text, err := w.encode(item, margin+w.indent)
		if err != nil {
			return "", err
		}
		labels[i] = margin + w.indent + labels[i] + text
	}
	return brackets[:1] + strings.Join(labels, w.comma) + margin + brackets[1:], nil
}

func quote(text string) string {
	const escaped, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	out := []byte{'"'}
	for _, c := range []byte(text) {
		if at := strings.IndexByte(escaped, c); at >= 0 {
			out = append(out, '\\', letters[at])
		} else if c < ' ' {
			out = fmt.Appendf(out, `\u%04x`, c)
		} else {
			out = append(out, c)
		}
	}
	return string(append(out, '"'))
}
