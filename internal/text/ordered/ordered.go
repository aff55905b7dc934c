// Package ordered holds JSON whose keys keep their order and whose numbers keep their spelling. A model sees both.
//
// A value is nil, a bool, a string, a json.Number, an []any or an *Object.
package ordered

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
)

// MaxDepth bounds the nesting of a value.
const MaxDepth = 200

// An Object is a JSON object. A nil one is empty.
type Object struct {
	keys   []string
	values map[string]any
}

// NewObject takes keys and their values in turn.
func NewObject(pairs ...any) *Object {
	o := &Object{values: map[string]any{}}
	for i := 0; i < len(pairs); i += 2 {
		o.Set(pairs[i].(string), pairs[i+1])
	}
	return o
}

// Set puts a new key last, and leaves a known one in its place.
func (o *Object) Set(key string, value any) {
	if !o.Has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

// Has reports whether there is a key, even with a null.
func (o *Object) Has(key string) bool {
	if o == nil {
		return false
	}
	_, ok := o.values[key]
	return ok
}

// Get returns nil for a missing key.
func (o *Object) Get(key string) any {
	if o == nil {
		return nil
	}
	return o.values[key]
}

// Member returns a key's value if it has the type T, and otherwise T's zero.
func Member[T any](o *Object, key string) T {
	value, _ := o.Get(key).(T)
	return value
}

// All yields the members in order.
func (o *Object) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for i := 0; o != nil && i < len(o.keys) && yield(o.keys[i], o.values[o.keys[i]]); i++ {
		}
	}
}

// Parse reads one whole JSON value.
func Parse(data []byte) (any, error) {
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return read(decoder, 0)
}

func read(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	bracket, opens := token.(json.Delim)
	if !opens {
		return token, err
	}
	if depth == MaxDepth {
		return nil, fmt.Errorf("it is nested more than %d deep", MaxDepth)
	}
	items := []any{}
	for decoder.More() {
		item, err := read(decoder, depth+1)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || bracket == '[' {
		return items, err
	}
	return NewObject(items...), nil
}

// Append writes a value with a space after each comma and colon, as models do.
func Append(text []byte, value any) []byte {
	separator := ""
	switch v := value.(type) {
	case []any:
		text = append(text, '[')
		for _, item := range v {
			text, separator = Append(append(text, separator...), item), ", "
		}
		return append(text, ']')
	case *Object:
		text = append(text, '{')
		for key, item := range v.All() {
			text, separator = Append(append(Append(append(text, separator...), key), ": "...), item), ", "
		}
		return append(text, '}')
	}
	buffer := bytes.NewBuffer(text)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // the rest of the values are plain JSON
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
