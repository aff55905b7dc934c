package checkpoint

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/minio/simdjson-go"

	"github.com/cleave/cleave/internal/files/jsonfile"
)

const (
	lengthSize    = 8           // the header's length comes first
	maxHeaderSize = 100_000_000 // the format's own limit
	metadataKey   = "__metadata__"
)

type headerEntry struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"`
}

func parseSafetensors(data []byte) ([]Tensor, error) {
	if len(data) < lengthSize {
		return nil, fmt.Errorf("cut short: only %d bytes", len(data))
	}
	length, data := binary.LittleEndian.Uint64(data), data[lengthSize:]
	if length > maxHeaderSize {
		return nil, fmt.Errorf("not a safetensors file: its header would take %d bytes, over the limit of %d", length, maxHeaderSize)
	}
	if length > uint64(len(data)) {
		return nil, fmt.Errorf("cut short: the header takes %d bytes and only %d are there", length, len(data))
	}
	entries, err := parseHeader(data[:length])
	if err != nil {
		return nil, fmt.Errorf("safetensors header: %w", err)
	}
	return locateTensors(entries, data[length:])
}

// locateTensors requires, as the format does, that the tensors tile the body exactly.
func locateTensors(entries map[string]headerEntry, body []byte) ([]Tensor, error) {
	names := slices.SortedFunc(maps.Keys(entries), func(a, b string) int {
		return cmp.Or(slices.Compare(entries[a].Offsets, entries[b].Offsets), cmp.Compare(a, b))
	})
	tensors := make([]Tensor, len(names))
	next := 0
	for i, name := range names {
		t, err := entries[name].tensor(body, next)
		if err != nil {
			return nil, fmt.Errorf("tensor %.200q: %w", name, err)
		}
		t.Name = name
		tensors[i] = t
		next += len(t.Data)
	}
	if next != len(body) {
		return nil, fmt.Errorf("%d bytes follow the last tensor", len(body)-next)
	}
	return tensors, nil
}

func (e headerEntry) tensor(body []byte, start int) (Tensor, error) {
	if e.Shape == nil || len(e.Offsets) != 2 {
		return Tensor{}, errors.New("needs a shape and two data_offsets")
	}
	dtype, err := parseDType(e.DType)
	if err != nil {
		return Tensor{}, err
	}
	size, err := byteSize(dtype, e.Shape)
	if err != nil {
		return Tensor{}, err
	}
	switch end := e.Offsets[1]; {
	case end > len(body):
		return Tensor{}, fmt.Errorf("data_offsets %v lie outside the file's %d bytes of data: cut short?", e.Offsets, len(body))
	case e.Offsets[0] != start:
		return Tensor{}, fmt.Errorf("data_offsets %v should start at %d, with no gap or overlap", e.Offsets, start)
	case end != start+size:
		return Tensor{}, fmt.Errorf("data_offsets %v do not span the %d bytes of %v %v", e.Offsets, size, dtype, e.Shape)
	default:
		return Tensor{DType: dtype, Shape: e.Shape, Strides: denseStrides(e.Shape), Data: body[start:end:end]}, nil
	}
}

func parseHeader(header []byte) (map[string]headerEntry, error) {
	if !utf8.Valid(header) {
		return nil, errors.New("not UTF-8")
	}
	if entries, ok := parseHeaderFast(header); ok {
		return entries, nil
	}
	return parseHeaderPortable(header)
}

func parseHeaderPortable(header []byte) (map[string]headerEntry, error) {
	var fields map[string]json.RawMessage
	if err := jsonfile.Unmarshal(header, &fields); err != nil {
		return nil, err
	}
	delete(fields, metadataKey)
	entries := make(map[string]headerEntry, len(fields))
	for name, field := range fields {
		var entry headerEntry
		if err := jsonfile.Unmarshal(field, &entry); err != nil {
			return nil, fmt.Errorf("tensor %.200q: %w", name, err)
		}
		entries[name] = entry
	}
	return entries, nil
}

// parseHeaderFast gives up on anything unusual, so that one parser decides what is an error.
func parseHeaderFast(header []byte) (map[string]headerEntry, bool) {
	object := jsonfile.FastObject(header)
	if object == nil {
		return nil, false
	}
	entries := map[string]headerEntry{}
	ok := true
	err := object.ForEach(func(name []byte, value simdjson.Iter) {
		if ok && string(name) != metadataKey {
			entries[string(name)], ok = fastEntry(value)
		}
	}, nil)
	return entries, ok && err == nil
}

func fastEntry(value simdjson.Iter) (entry headerEntry, ok bool) {
	fields, err := value.Object(nil)
	if err != nil {
		return entry, false
	}
	ok = true
	err = fields.ForEach(func(key []byte, value simdjson.Iter) {
		valid := false
		switch string(key) {
		case "dtype":
			dtype, err := value.String()
			entry.DType, valid = dtype, err == nil
		case "shape":
			entry.Shape, valid = fastInts(value)
		case "data_offsets":
			entry.Offsets, valid = fastInts(value)
		}
		ok = ok && valid
	}, nil)
	return entry, ok && err == nil
}

func fastInts(value simdjson.Iter) ([]int, bool) {
	array, err := value.Array(nil)
	if err != nil {
		return nil, false
	}
	ints, ok := []int{}, true
	array.ForEach(func(item simdjson.Iter) {
		n, err := item.Int() // this alone would round a float
		ok = ok && err == nil && item.Type() == simdjson.TypeInt
		ints = append(ints, int(n))
	})
	return ints, ok
}
