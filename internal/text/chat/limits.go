package chat

import (
	"errors"
	"fmt"

	"github.com/ardanlabs/jinja"
)

// The library has no limits of its own, and Go cannot recover from a stack overflow or from running
// out of memory. These turn the likely mistakes in a template into errors, as Jinja does.
const (
	maxTemplateBytes = 256 << 10 // the longest in use have about 20 KB
	maxNesting       = 100       // of brackets, and of macro calls
	maxRange         = 100_000   // as in Jinja's sandbox
)

// The calls that rewrite puts around a macro's body.
const (
	enterName = ownPrefix + "enter"
	leaveName = ownPrefix + "leave"
)

// limitMacros defines enterName and leaveName for one rendering.
func limitMacros(values map[string]jinja.Value) {
	depth := 0
	for name, change := range map[string]int{enterName: 1, leaveName: -1} {
		values[name] = jinja.NewCallable(name, func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
			if depth += change; depth > maxNesting {
				return jinja.Value{}, fmt.Errorf("macros call each other more than %d deep", maxNesting)
			}
			return jinja.NewString(""), nil
		})
	}
}

// limitedRange is Python's range.
func limitedRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	var bounds []int64
	for _, arg := range args {
		switch {
		case arg.IsInt():
			bounds = append(bounds, arg.AsInt())
		case arg.IsFloat(): // as the library's ** gives even for whole numbers
			bounds = append(bounds, int64(arg.AsFloat()))
		default:
			return jinja.Value{}, errors.New("range takes numbers")
		}
	}
	if len(bounds) == 1 {
		bounds = []int64{0, bounds[0]}
	}
	if len(bounds) == 2 {
		bounds = append(bounds, 1)
	}
	if len(bounds) != 3 || bounds[2] == 0 {
		return jinja.Value{}, errors.New("range takes 1 to 3 numbers, and no step of 0")
	}
	var items []jinja.Value
	for i, stop, step := bounds[0], bounds[1], bounds[2]; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if len(items) == maxRange {
			return jinja.Value{}, fmt.Errorf("a range of more than %d numbers", maxRange)
		}
		items = append(items, jinja.NewInt(i))
	}
	return jinja.NewList(items), nil
}
