package jinja

import "slices"

// sequenceFilter reports whether it knows the name.
func (r *run) sequenceFilter(name string, value any, a arguments) (any, bool) {
	switch name {
	case "join":
		given := a.bind("d", defaultText(""), "attribute", nil)
		return r.join(r.items(value), r.text(given[0]), func(item any) string { return r.text(r.path(item, given[1])) }), true
	case "select", "reject", "selectattr", "rejectattr":
		return &generator{fill: func() []any { return r.choose(name, value, a) }}, true
	case "map":
		return &generator{fill: func() []any { return r.mapped(value, a) }}, true
	case "unique":
		key := r.sortKey(a.bind("case_sensitive", false, "attribute", nil))
		return &generator{fill: func() []any { return r.unique(value, key) }}, true
	case "batch":
		given := a.bind("linecount", "fill_with", nil)
		return &generator{fill: func() []any { return r.batches(value, whole(given[0]), given[1]) }}, true
	case "sort":
		given := a.bind("reverse", false, "case_sensitive", false, "attribute", nil)
		return r.sorted(r.items(value), r.sortKeys(given[1], given[2]), truth(given[0])), true
	case "dictsort":
		given := a.bind("case_sensitive", false, "by", defaultText("key"), "reverse", false)
		place, ok := map[string]int{"key": 0, "value": 1}[textOf(given[1])]
		if !ok {
			failf("dictsort sorts by key or by value")
		}
		return r.sorted(as[*dict](value, "a mapping").pairs(r), r.sortKey([]any{given[0], place}), truth(given[2])), true
	case "min", "max":
		return r.extreme(name, r.items(value), r.sortKey(a.bind("case_sensitive", false, "attribute", nil))), true
	case "sum":
		given := a.bind("attribute", nil, "start", 0)
		for _, item := range r.items(value) {
			given[1] = r.calculate("+", given[1], r.path(item, given[0]))
		}
		return given[1], true
	}
	return nil, false
}

// shift splits off the first argument.
func (a arguments) shift() (any, arguments) {
	if len(a.values) == 0 {
		failf("a filter lacks an argument")
	}
	return a.values[0], arguments{a.values[1:], a.named}
}

func (r *run) choose(name string, value any, a arguments) (chosen []any) {
	if !truth(value) {
		return nil
	}
	var path any
	if name == "selectattr" || name == "rejectattr" {
		path, a = a.shift()
	}
	passes := truth
	if len(a.values) > 0 {
		test, rest := a.shift()
		passes = func(item any) bool { return r.test(textOf(test), item, rest) }
	}
	for _, item := range r.items(value) {
		if passes(r.path(item, path)) == (name[0] == 's') {
			chosen = append(chosen, item)
		}
	}
	return chosen
}

func (r *run) mapped(value any, a arguments) (results []any) {
	if !truth(value) {
		return nil
	}
	for _, item := range r.items(value) {
		if len(a.values) > 0 {
			name, rest := a.shift()
			item = r.filter(textOf(name), item, rest)
		} else {
			given := a.bind("attribute", "default", nil)
			if item = r.path(item, given[0]); is[undefined](item) && given[1] != nil {
				item = given[1]
			}
		}
		results = append(results, item)
	}
	return results
}

// sortKey takes a filter's case_sensitive and attribute.
func (r *run) sortKey(options []any) func(any) any {
	return func(item any) any {
		item = r.path(item, options[1])
		if text, ok := asText(item); ok && !truth(options[0]) {
			return r.changeCase(text, lower)
		}
		return item
	}
}

// sortKeys takes several attributes, with commas between them.
func (r *run) sortKeys(caseSensitive, attribute any) func(any) any {
	paths := []any{attribute}
	if text, ok := asText(attribute); ok {
		paths = r.textList(plainKind, r.split(text, ",", -1, false)).items
	}
	return func(item any) any {
		keys := make([]any, len(paths))
		for i, path := range paths {
			keys[i] = r.sortKey([]any{caseSensitive, path})(item)
		}
		return r.newList(plainKind, keys)
	}
}

func (r *run) sorted(items []any, key func(any) any, reverse bool) *list {
	r.reserve(len(items), 2*valueBytes)
	keyed := make([][2]any, len(items))
	for i, item := range items {
		keyed[i] = [2]any{key(item), item}
	}
	slices.SortStableFunc(keyed, func(a, b [2]any) int {
		if reverse {
			a, b = b, a
		}
		return r.order(a[0], b[0], 0)
	})
	result := make([]any, len(items))
	for i := range keyed {
		result[i] = keyed[i][1]
	}
	return &list{plainKind, result}
}

func (r *run) unique(value any, key func(any) any) []any {
	var firsts dict
	for _, item := range r.items(value) {
		if _, seen := r.lookUp(&firsts, key(item)); !seen {
			firsts.set(r, key(item), item)
		}
	}
	return firsts.values
}

func (r *run) batches(value any, size int, filler any) (batches []any) {
	if size < 1 {
		failf("a batch needs a size of 1 or more")
	}
	for items := range slices.Chunk(r.items(value), size) {
		var batch any = r.newList(plainKind, items)
		if filler != nil {
			batch = r.calculate("+", batch, r.calculate("*", &list{plainKind, []any{filler}}, size-len(items)))
		}
		batches = append(batches, batch)
	}
	return batches
}

func (r *run) extreme(name string, items []any, key func(any) any) (best any) {
	best = undefined{name: name}
	for i, item := range items {
		if i == 0 || r.compare(map[string]string{"min": "<", "max": ">"}[name], key(item), key(best)) {
			best = item
		}
	}
	return best
}

// end is the filter first or last.
func (r *run) end(name string, value any) any {
	var items []any
	if g, ok := value.(*generator); !ok {
		items = r.items(value)
	} else if name == "last" {
		failf("a generator has no last item; make it a list first")
	} else {
		items = g.rest(r)
		g.left = items[min(1, len(items)):]
	}
	if len(items) == 0 {
		return undefined{name: name}
	} else if name == "first" {
		return items[0]
	}
	return items[len(items)-1]
}

func (r *run) reverse(value any) any {
	if _, ok := asText(value); ok {
		return r.slice(value, nil, nil, -1)
	}
	reversed := r.newList(plainKind, sliceOf(r.items(value), nil, nil, -1))
	if is[*generator](value) {
		return reversed
	}
	return &generator{left: reversed.items}
}
