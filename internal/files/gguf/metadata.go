package gguf

import (
	"math"
	"strconv"
)

// A kind is the type of a value, by its number in a file.
type kind uint32

const (
	uint8Kind kind = iota
	int8Kind
	uint16Kind
	int16Kind
	uint32Kind
	int32Kind
	float32Kind
	boolKind
	textKind
	listKind
	uint64Kind
	int64Kind
	float64Kind
)

var kindSizes = map[kind]int{
	uint8Kind: 1, int8Kind: 1, uint16Kind: 2, int16Kind: 2, uint32Kind: 4, int32Kind: 4, float32Kind: 4, boolKind: 1,
	uint64Kind: 8, int64Kind: 8, float64Kind: 8,
}

// A value is decoded only when it is asked for, as most ranks never need the vocabulary.
type value struct {
	kind   kind
	isList bool
	count  int
	data   []byte
}

// Metadata is a file's keys. It is valid while the file is open, and what it returns stays valid.
type Metadata map[string]value

// Value returns a float64, a bool, a string or a []any of one of those, as JSON would. It is nil for a missing key.
func (m Metadata) Value(key string) any {
	v, found := m[key]
	if !found {
		return nil
	}
	c, items := &cursor{rest: v.data}, make([]any, v.count)
	for i := range items {
		items[i] = c.item(v.kind)
	}
	if v.isList {
		return items
	}
	return items[0]
}

func (c *cursor) item(k kind) any {
	if k == textKind {
		return string(c.text())
	}
	size := kindSizes[k]
	switch word := c.unsigned(size); k {
	case boolKind:
		return word != 0
	case float32Kind:
		return shortest(math.Float32frombits(uint32(word)))
	case float64Kind:
		return math.Float64frombits(word)
	case int8Kind, int16Kind, int32Kind, int64Kind:
		return float64(int64(word) << (64 - 8*size) >> (64 - 8*size))
	default:
		return float64(word)
	}
}

// shortest gives back the number that the config had before it was rounded to 32 bits, such as 1e-5.
func shortest(x float32) float64 {
	value, _ := strconv.ParseFloat(strconv.FormatFloat(float64(x), 'g', -1, 32), 64) // what was formatted parses
	return value
}

// Get returns the fallback for a key that is missing or of another type.
func Get[T any](m Metadata, key string, fallback T) T {
	if value, ok := m.Value(key).(T); ok {
		return value
	}
	return fallback
}

// Whole returns the fallback for a missing key, and -1 for anything but a whole number from 0 on that fits 31 bits.
func (m Metadata) Whole(key string, fallback int) int {
	if _, found := m[key]; !found {
		return fallback
	}
	return whole(m.Value(key))
}

func whole(value any) int {
	if number, ok := value.(float64); ok && number >= 0 && number <= math.MaxInt32 && number == math.Trunc(number) {
		return int(number)
	}
	return -1
}

// List returns nil for a key that is missing or holds anything but a list of T.
func List[T any](m Metadata, key string) []T {
	items := Get[[]any](m, key, nil)
	typed := make([]T, len(items))
	for i, item := range items {
		var ok bool
		if typed[i], ok = item.(T); !ok {
			return nil
		}
	}
	return typed
}
