package jinja

import (
	"time"

	"github.com/ncruces/go-strftime"
)

var globals = functions(map[string]func(*run, arguments) any{
	"range": numbersInRange,
	"dict":  func(r *run, a arguments) any { return r.gather(a) },
	"namespace": func(r *run, a arguments) any {
		space, given := &namespace{}, r.gather(a)
		for i, key := range given.keys {
			space.set(r, key, given.values[i])
		}
		return space
	},
	"joiner": func(_ *run, a arguments) any {
		var next any = ""
		separator := a.bind("sep", defaultText(", "))[0]
		return &function{"joiner", func(*run, arguments) (now any) {
			now, next = next, separator
			return now
		}}
	},
	"raise_exception": func(r *run, a arguments) any {
		failf("%.1000s", r.text(a.bind("message")[0]))
		return nil
	},
	"strftime_now": func(r *run, a arguments) any {
		const mostGrowth = 16
		format := textOf(a.bind("format")[0])
		r.step(len(format))
		r.reserve(len(format), mostGrowth)
		return strftime.Format(format, time.Now())
	},
})

func functions(calls map[string]func(*run, arguments) any) map[string]any {
	values := map[string]any{}
	for name, call := range calls {
		values[name] = &function{name, call}
	}
	return values
}

// gather is Python's dict().
func (r *run) gather(a arguments) *dict {
	source := arguments{values: a.values}.bind("source", &dict{})[0]
	if d, ok := defined(source).(*dict); ok {
		source = &list{itemsKind, d.pairs(r)}
	}
	gathered := &dict{}
	for _, pairs := range [][]any{r.items(source), a.named.pairs(r)} {
		for _, pair := range pairs {
			both := arguments{values: r.items(pair)}.bind("key", "value")
			gathered.set(r, both[0], both[1])
		}
	}
	return gathered
}

func numbersInRange(r *run, a arguments) any {
	if len(a.values) == 1 {
		a.values = []any{0, a.values[0]}
	}
	given := a.bind("start", "stop", "step", 1)
	stop, step := whole(given[1]), whole(given[2])
	if step == 0 {
		failf("a range has a step of 0")
	}
	var items []any
	for i := whole(given[0]); step > 0 && i < stop || step < 0 && i > stop; i += step {
		if len(items) == maxRange {
			failf("a range has more than %d numbers", maxRange)
		}
		items = append(items, i)
	}
	return r.newList(rangeKind, items)
}
