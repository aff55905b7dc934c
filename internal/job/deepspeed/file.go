package deepspeed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hjson/hjson-go/v4"

	"github.com/cleave/cleave/models"
)

// A file gives values by dotted key. It notes which were asked for, and keeps its first error.
type file struct {
	root map[string]any
	// used has the keys that were asked for and found, and their sections.
	used map[string]bool
	err  error
}

// parseObject reads Hjson, as DeepSpeed does: JSON in which comments and trailing commas are allowed.
func parseObject(data []byte) (map[string]any, error) {
	options := hjson.DefaultDecoderOptions()
	options.DisallowDuplicateKeys = true
	var value any
	if err := hjson.UnmarshalWithOptions(data, &value, options); err != nil {
		message, _, _ := strings.Cut(err.Error(), " >>>") // the rest quotes the file
		return nil, errors.New(strings.Join(strings.Fields(message), " "))
	}
	// Hjson needs no braces, which would let an empty file or YAML pass.
	root, ok := value.(map[string]any)
	if !ok || !bytes.Contains(data, []byte("{")) {
		return nil, errors.New("want a JSON object")
	}
	return root, nil
}

func (f *file) failf(format string, args ...any) {
	if f.err == nil {
		f.err = fmt.Errorf(format, args...)
	}
}

func show(value any) string {
	text, _ := json.Marshal(value) // it came from JSON
	return fmt.Sprintf("%.60s", text)
}

func (f *file) refuse(key string, value any, advice string) {
	f.failf("%s %s: %w; %s", key, show(value), models.ErrUnsupported, advice)
}

// unset reports whether a value leaves the choice open. The Hugging Face trainer fills in "auto".
func unset(value any) bool {
	text, _ := value.(string)
	return value == nil || strings.EqualFold(text, "auto")
}

func (f *file) lookup(key string) any {
	var value any = f.root
	parts := strings.Split(key, ".")
	for i, part := range parts {
		section, ok := value.(map[string]any)
		if !ok {
			if !unset(value) {
				f.failf("%s is %s; want an object with %q", strings.Join(parts[:i], "."), show(value), part)
			}
			return nil
		}
		if value, ok = section[part]; !ok {
			return nil
		}
	}
	for i := range parts {
		f.used[strings.Join(parts[:i+1], ".")] = true
	}
	return value
}

// get returns the value of a key or of one of its other spellings, which have to agree.
func (f *file) get(spellings ...string) (key string, value any) {
	for _, spelling := range spellings {
		switch found := f.lookup(spelling); {
		case unset(found):
		case value == nil:
			key, value = spelling, found
		case fmt.Sprint(found) != fmt.Sprint(value):
			f.failf("%s is %s, but %s is %s", key, show(value), spelling, show(found))
		}
	}
	return key, value
}

// boolean and whole take quoted values too, as templates and shell scripts write them.
func (f *file) boolean(spellings ...string) (value, set bool) {
	key, found := f.get(spellings...)
	if found == nil {
		return false, false
	}
	value, err := strconv.ParseBool(fmt.Sprint(found))
	if err != nil {
		f.failf("%s is %s; want true or false", key, show(found))
	}
	return value, true
}

func whole(value any) (int, bool) {
	number, err := strconv.ParseFloat(fmt.Sprint(value), 64)
	return int(number), err == nil && number == math.Trunc(number) && math.Abs(number) <= math.MaxInt32
}

func (f *file) integer(least, most int, spellings ...string) int {
	key, found := f.get(spellings...)
	if found == nil {
		return 0
	}
	number, ok := whole(found)
	if !ok || number < least || number > most {
		f.refuse(key, found, fmt.Sprintf("want a whole number from %d to %d", least, most))
	}
	return number
}

func (f *file) choice(key, advice string, allowed ...int) int {
	_, found := f.get(key)
	if found == nil {
		return 0
	}
	number, ok := whole(found)
	if !ok || !slices.Contains(allowed, number) {
		f.refuse(key, found, advice)
	}
	return number
}

func (f *file) refuseIfSet(key, advice string) {
	if _, found := f.get(key); found != nil && !slices.Contains([]string{`""`, "{}", "[]"}, show(found)) {
		f.refuse(key, found, advice)
	}
}

func (f *file) unused(prefix string, section map[string]any) (keys []string) {
	for _, name := range slices.Sorted(maps.Keys(section)) {
		// A name with a dot in it only looks like a key that was asked for.
		if key := prefix + name; strings.ContainsFunc(name, func(r rune) bool { return r == '.' || !unicode.IsGraphic(r) }) {
			keys = append(keys, strconv.Quote(key))
		} else if !f.used[key] {
			keys = append(keys, key)
		} else if inner, ok := section[name].(map[string]any); ok {
			keys = append(keys, f.unused(key+".", inner)...)
		}
	}
	return keys
}
