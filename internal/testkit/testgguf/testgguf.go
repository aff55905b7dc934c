// Package testgguf writes GGUF files for tests.
package testgguf

import (
	"encoding/binary"
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"
)

// A Tensor has its inputs first.
type Tensor struct {
	Name string
	Type uint32
	Dims []uint64
	Data []byte
}

// Keys are each a uint32, an int32, a float32, a bool, a string or a slice of one of those.
type Keys map[string]any

var kinds = map[reflect.Kind]uint32{reflect.Uint32: 4, reflect.Int32: 5, reflect.Float32: 6, reflect.Bool: 7, reflect.String: 8, reflect.Slice: 9}

func put(data []byte, values ...any) []byte {
	for _, value := range values {
		switch v := reflect.ValueOf(value); v.Kind() {
		case reflect.String:
			data = append(put(data, uint64(v.Len())), v.String()...)
		case reflect.Slice:
			data = put(data, kinds[v.Type().Elem().Kind()], uint64(v.Len()))
			for i := range v.Len() {
				data = put(data, v.Index(i).Interface())
			}
		default:
			data, _ = binary.Append(data, binary.LittleEndian, value) // it has a fixed size
		}
	}
	return data
}

func aligned(data []byte) []byte { return append(data, make([]byte, -len(data)&31)...) }

// Encode returns a file.
func Encode(keys Keys, tensors ...Tensor) []byte {
	header, body := put([]byte("GGUF"), uint32(3), uint64(len(tensors)), uint64(len(keys))), []byte(nil)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		header = put(header, key, kinds[reflect.TypeOf(keys[key]).Kind()], keys[key])
	}
	for _, tensor := range tensors {
		header = put(header, tensor.Name, uint32(len(tensor.Dims)))
		for _, size := range tensor.Dims {
			header = put(header, size)
		}
		body = aligned(body)
		header, body = put(header, tensor.Type, uint64(len(body))), append(body, tensor.Data...)
	}
	return append(aligned(header), body...)
}

// Write saves a file and returns its path.
func Write(t testing.TB, path string, keys Keys, tensors ...Tensor) string {
	t.Helper()
	if err := os.WriteFile(path, Encode(keys, tensors...), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
