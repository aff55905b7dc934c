package jinja

import (
	"slices"
	"strings"
)

// member is value.name: an attribute, or else an item.
func (r *run) member(value any, name string) any {
	if found, ok := r.attribute(defined(value), name); ok {
		return found
	}
	if found, ok := r.index(value, name); ok {
		return found
	}
	return undefined{name: name}
}

// item is value[key]: an item, or else an attribute.
func (r *run) item(value, key any) any {
	if found, ok := r.index(defined(value), key); ok {
		return found
	}
	name, isName := asText(key)
	if found, ok := r.attribute(value, name); ok && isName {
		return found
	}
	return undefined{name: name}
}

// path follows the "attribute" of a filter, such as "function.name" or "calls.0".
func (r *run) path(value, path any) any {
	text, ok := asText(path)
	if path == nil {
		return value
	} else if !ok {
		return r.item(value, path)
	}
	for part := range strings.SplitSeq(r.scan(text), ".") {
		var key any = part
		if part != "" && strings.Trim(part, "0123456789") == "" {
			key = parseWhole(part, 10)
		}
		value = r.item(value, key)
	}
	return value
}

func (r *run) index(value, key any) (any, bool) {
	if d, ok := value.(*dict); ok && !is[*list](key) && !is[*dict](key) {
		return r.lookUp(d, key)
	}
	if !is[int](key) && !is[bool](key) {
		return nil, false
	}
	at := whole(key)
	if _, isText := asText(value); isText || is[*list](value) && !value.(*list).isView() {
		length := r.length(value)
		if at < 0 {
			at += length
		}
		if at < 0 || at >= length {
			return nil, false
		} else if isText {
			return r.slice(value, at, at+1, nil), true
		}
		return value.(*list).items[at], true
	}
	return nil, false
}

// Python's types have these methods. Those that change a value are undefined in transformers' sandbox.
var (
	stringAttributes = strings.Fields(`capitalize casefold center count encode endswith expandtabs find format format_map
		index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join
		ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip
		split splitlines startswith strip swapcase title translate upper zfill`)
	dictAttributes = []string{"items", "keys", "values", "get", "copy", "fromkeys"}
	dictChanges    = []string{"pop", "popitem", "update", "clear", "setdefault"}
	listAttributes = []string{"index", "count", "copy"}
)

func (r *run) attribute(value any, name string) (any, bool) {
	var call func(*run, arguments) any
	switch v := value.(type) {
	case *namespace:
		return r.lookUp(&v.members, name)
	case *loopState:
		return v.attribute(name)
	case *dict:
		if slices.Contains(dictChanges, name) {
			return undefined{name: name}, true
		} else if slices.Contains(dictAttributes, name) {
			call = func(r *run, a arguments) any { return r.dictMethod(v, name, a) }
		}
	case *list:
		if slices.Contains(listAttributes, name) && !v.isView() && (name != "copy" || v.kind == plainKind) {
			call = func(r *run, a arguments) any { return r.listMethod(v, name, a) }
		}
	case string, markup:
		if slices.Contains(stringAttributes, name) {
			call = func(r *run, a arguments) any { return r.stringMethod(v, name, a) }
		}
	}
	if call == nil {
		return nil, false
	}
	return &function{name, call}, true
}

func (r *run) dictMethod(d *dict, name string, a arguments) any {
	if name == "get" {
		given := a.bind("key", "default", nil)
		if value, ok := r.lookUp(d, given[0]); ok {
			return value
		}
		return given[1]
	}
	switch a.bind(); name {
	case "items":
		return r.newList(itemsKind, d.pairs(r))
	case "keys":
		return &list{keysKind, d.keys}
	case "values":
		return &list{valuesKind, d.values}
	case "copy":
		return d
	}
	failf("the method %s is not supported", name)
	return nil
}

func (r *run) listMethod(l *list, name string, a arguments) any {
	if name == "copy" {
		a.bind()
		return l
	}
	wanted, count := a.bind("value")[0], 0
	for i, item := range l.items {
		if !r.equal(item, wanted, 0) {
			continue
		} else if name == "index" {
			return i
		}
		count++
	}
	if name == "index" {
		failf("the value is not in the list")
	}
	return count
}

func (r *run) slice(value, start, stop, step any) any {
	if text, ok := asText(value); ok {
		r.reserve(len(text), 4)
		return like(value, string(sliceOf([]rune(r.scan(text)), start, stop, step)))
	}
	l := as[*list](value, "a list or a string")
	if l.isView() {
		failf("%s cannot be sliced", describe(l))
	}
	return r.newList(l.kind, sliceOf(l.items, start, stop, step))
}

func sliceOf[T any](items []T, start, stop, step any) []T {
	by, length := 1, len(items)
	if step != nil {
		by = min(max(whole(step), -length-1), length+1)
	}
	first, last := 0, length
	if by == 0 {
		failf("a slice has a step of 0")
	} else if by < 0 {
		first, last = length-1, -1
	}
	place := func(given any, usual int) int {
		if given == nil {
			return usual
		}
		at := whole(given)
		if at < 0 {
			at += length
		}
		return min(max(at, min(first, last)), max(first, last))
	}
	from, to := place(start, first), place(stop, last)
	if by == 1 {
		return items[from:max(from, to)]
	}
	var taken []T
	for i := from; (to-i)*by > 0; i += by {
		taken = append(taken, items[i])
	}
	return taken
}

// like keeps a text marked if it was made from one.
func like(origin any, text string) any {
	if is[markup](origin) {
		return markup(text)
	}
	return text
}
