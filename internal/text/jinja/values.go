package jinja

import (
	"encoding/json"
	"math/big"
	"unicode/utf8"

	"github.com/cleave/cleave/internal/text/ordered"
)

// A value is nil for None, a bool, an int, a *big.Int past that, a float64, a string, or one of the types here,
// a *namespace, a *function or a *loopState.
type (
	// undefined prints as nothing and holds nothing, but cannot be looked into.
	undefined struct{ name string }
	// markup is what the filters safe and escape give. It escapes a string that is added to it.
	markup string
	// A generator is always true, has no length, and can be read once.
	generator struct {
		fill func() []any
		left []any
	}
	list struct {
		kind  listKind
		items []any
	}
	dict struct {
		keys, values []any
		places       map[any]int
	}
)

// A listKind is the name of a Python type.
type listKind string

const (
	plainKind  listKind = "list"
	tupleKind  listKind = "tuple"
	rangeKind  listKind = "range"
	keysKind   listKind = "dict_keys"
	valuesKind listKind = "dict_values"
	itemsKind  listKind = "dict_items"
)

func (l *list) isView() bool {
	return l.kind == keysKind || l.kind == valuesKind || l.kind == itemsKind
}

// valueBytes is about what a small value takes in a list.
const valueBytes = 32

func (r *run) newList(kind listKind, items []any) *list {
	r.reserve(1+len(items), valueBytes)
	return &list{kind, items}
}

func (r *run) pair(a, b any) *list { return r.newList(tupleKind, []any{a, b}) }

// hashKey makes keys the same that Python takes to be.
func hashKey(key any) any {
	switch k := key.(type) {
	case bool:
		return number(k)
	case markup:
		return string(k)
	case undefined:
		return undefined{}
	case float64:
		if k == float64(int(k)) {
			return int(k)
		}
	case *list, *dict, *big.Int:
		failf("%s is not supported as a key", describe(key))
	}
	return key
}

func (d *dict) get(key any) (any, bool) {
	if place, ok := d.places[hashKey(key)]; ok {
		return d.values[place], true
	}
	return nil, false
}

// lookUp is get for a key that a template may have made long.
func (r *run) lookUp(d *dict, key any) (any, bool) {
	text, _ := asText(key)
	r.scan(text)
	return d.get(key)
}

func (d *dict) set(r *run, key, value any) {
	if text, ok := asText(key); ok {
		r.scan(text)
	}
	if place, ok := d.places[hashKey(key)]; ok {
		d.values[place] = value
		return
	}
	if r.reserve(8, valueBytes); d.places == nil {
		d.places = map[any]int{}
	}
	d.places[hashKey(key)] = len(d.keys)
	d.keys, d.values = append(d.keys, key), append(d.values, value)
}

func (d *dict) pairs(r *run) []any {
	pairs := make([]any, len(d.keys))
	for i, key := range d.keys {
		pairs[i] = r.pair(key, d.values[i])
	}
	return pairs
}

// fromJSON adds to the run's memory for what it is given.
func (r *run) fromJSON(value any) any {
	r.bytes += bytesPerInput * valueBytes
	switch v := value.(type) {
	case string:
		r.bytes += bytesPerInput * len(v)
	case json.Number:
		return parseNumber(string(v))
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = r.fromJSON(item)
		}
		return &list{plainKind, items}
	case *ordered.Object:
		d := &dict{}
		for key, item := range v.All() {
			d.set(r, key, r.fromJSON(item))
		}
		return d
	}
	return value
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func as[T any](value any, want string) T {
	typed, ok := defined(value).(T)
	if !ok {
		failf("want %s, not %s", want, describe(value))
	}
	return typed
}

func defined(value any) any {
	if u, ok := value.(undefined); ok {
		failf("%.60q is undefined", u.name)
	}
	return value
}

func asText(value any) (string, bool) {
	if m, ok := value.(markup); ok {
		return string(m), true
	}
	text, ok := value.(string)
	return text, ok
}

// textOf takes only a string.
func textOf(value any) string {
	if text, ok := asText(value); ok {
		return text
	}
	return as[string](value, "a string")
}

func describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "None"
	case undefined:
		return "an undefined value"
	case bool, int, *big.Int, float64:
		return "a number"
	case string, markup:
		return "a string"
	case *list:
		return "a " + string(v.kind)
	case *dict:
		return "a mapping"
	case *generator:
		return "a generator"
	case *function:
		return "the function " + v.name
	}
	return "an object"
}

func truth(value any) bool {
	switch v := value.(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case int:
		return v != 0
	case float64:
		return v != 0
	case string, markup:
		return textOf(v) != ""
	case *list:
		return len(v.items) > 0
	case *dict:
		return len(v.keys) > 0
	}
	return true
}

func (r *run) length(value any) int {
	switch v := value.(type) {
	case string, markup:
		return utf8.RuneCountInString(r.scan(textOf(v)))
	case *list:
		return len(v.items)
	case *dict:
		return len(v.keys)
	case *loopState:
		return v.length()
	case undefined:
		return 0
	}
	failf("%s has no length", describe(value))
	return 0
}

// items returns what a loop over a value would give. The caller must not change it.
func (r *run) items(value any) (items []any) {
	switch v := value.(type) {
	case string, markup:
		r.reserve(r.length(v), valueBytes)
		for _, c := range textOf(v) {
			items = append(items, string(c))
		}
	case *list:
		items = v.items
	case *dict:
		items = v.keys
	case *generator:
		items = v.rest(r)
		v.left = nil
	case undefined:
	default:
		failf("%s cannot be looped over", describe(value))
	}
	r.step(len(items))
	return items
}

func (g *generator) rest(r *run) []any {
	if fill := g.fill; fill != nil {
		if r.calls++; r.calls > maxCalls {
			failf("filters are chained more than %d deep", maxCalls)
		}
		g.fill = nil
		g.left = fill()
		r.calls--
		r.reserve(len(g.left), valueBytes)
	}
	return g.left
}
