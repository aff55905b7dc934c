package checkpoint

import (
	"bytes"
	"encoding/binary"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/minio/simdjson-go"
)

func encode(t *testing.T, tensors ...Tensor) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, tensors)
	check(t, err)
	for _, tensor := range tensors {
		_, err := w.Write(tensor.Data)
		check(t, err)
	}
	check(t, w.Close())
	return out.Bytes()
}

func withHeader(header string, bodySize int) []byte {
	data := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	return append(append(data, header...), make([]byte, bodySize)...)
}

func headerOf(data []byte) []byte { return data[lengthSize:][:binary.LittleEndian.Uint64(data)] }

// brokenHeaders maps headers for 8 bytes of data to the cause of their refusal.
var brokenHeaders = map[string]string{
	`{"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}`:                                                     "outside the file",
	`{"w":{"dtype":"F32","shape":[2],"data_offsets":[-8,0]}}`:                                                     "should start at 0",
	`{"w":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}`:                                                      "should start at 0",
	`{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,-8]}}`:                                                     "do not span",
	`{"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}`:                                                      "do not span",
	`{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}`:                                                      "4 bytes follow",
	`{"w":{"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]}}`:                                                  "impossible shape",
	`{"w":{"dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8]}}`:                                    "impossible shape",
	`{"w":{"dtype":"F32","shape":[0,4294967296,4294967296],"data_offsets":[0,0]}}`:                                "impossible shape",
	`{"w":{"dtype":"F32","shape":[99999999999999999999],"data_offsets":[0,8]}}`:                                   `tensor "w"`,
	`{"w":{"dtype":"F32","shape":[2.5],"data_offsets":[0,8]}}`:                                                    `tensor "w"`,
	`{"w":{"dtype":"F32","shape":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,2],"data_offsets":[0,8]}}`:                      "17 dimensions",
	`{"w":{"dtype":"F64","data_offsets":[0,8]}}`:                                                                  "needs a shape",
	`{"w":{"dtype":"F32","shape":[2],"data_offsets":[0]}}`:                                                        "two data_offsets",
	`{"w":{"dtype":"F4","shape":[16],"data_offsets":[0,8]}}`:                                                      `unsupported dtype "F4"`,
	`{"v":{"dtype":"F64","shape":[1],"data_offsets":[0,8]},"w":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}`: "overlap",
	`{"w":[]}`:     `tensor "w"`,
	`{"w":`:        "safetensors header",
	`[]`:           "safetensors header",
	``:             "safetensors header",
	"{\"\xff\":0}": "not UTF-8",
}

func TestOpenRefusesABrokenHeader(t *testing.T) {
	for header, cause := range brokenHeaders {
		wantRefusal(t, folderWith(t, map[string][]byte{safetensorsName: withHeader(header, 8)}), safetensorsName, cause)
	}
	deep := `{"w":` + strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000) + "}"
	wantRefusal(t, folderWith(t, map[string][]byte{safetensorsName: withHeader(deep, 0)}), safetensorsName, "depth")
}

func TestBothParsersReadARealHeader(t *testing.T) {
	if !simdjson.SupportedCPU() {
		t.Skip("this CPU has only the portable parser, which the other tests cover")
	}
	header := headerOf(fixture(t, "safetensors", safetensorsName))
	portable, err := parseHeaderPortable(header)
	check(t, err)
	if fast, ok := parseHeaderFast(header); !ok || !reflect.DeepEqual(fast, portable) {
		t.Fatalf("fast: %v, %v\nportable: %v", fast, ok, portable)
	}
}

func TestWriterReproducesAFile(t *testing.T) {
	original := fixture(t, "safetensors", safetensorsName)
	tensors, err := parseSafetensors(original)
	check(t, err)
	written := encode(t, tensors...)
	wantContent(t, mustOpen(t, folderWith(t, map[string][]byte{safetensorsName: written})), "safetensors")
	if header := headerOf(written); len(header)%8 != 0 || !bytes.Contains(header, []byte(`"__metadata__":{"format":"pt"}`)) {
		t.Errorf("the header is unaligned or names no framework: %s", header)
	}
}

func TestWriterRefusesMisuse(t *testing.T) {
	for _, tensors := range [][]Tensor{{{Name: "w"}, {Name: "w"}}, {{Name: metadataKey}}, {{Name: "w", Shape: []int{-1}}}} {
		if _, err := NewWriter(io.Discard, tensors); err == nil {
			t.Errorf("accepted %v", tensors)
		}
	}
	w, err := NewWriter(io.Discard, []Tensor{{Name: "w", DType: F32, Shape: []int{2}}})
	check(t, err)
	if _, err := w.Write(make([]byte, 9)); err == nil {
		t.Error("accepted too much data")
	}
	if w.Close() == nil {
		t.Error("accepted too little data")
	}
}

// FuzzSafetensors also holds the fast parser to the portable one's result.
func FuzzSafetensors(f *testing.F) {
	for header := range brokenHeaders {
		f.Add(header, uint8(8))
	}
	f.Add(`{"__metadata__":{"a":"b"},"w":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]}} `, uint8(8))
	f.Fuzz(func(t *testing.T, header string, bodySize uint8) {
		tensors, err := parseSafetensors(withHeader(header, int(bodySize)))
		wantSound(t, tensors, err)
		// The parsers read a lone surrogate differently, and no model has one in a name.
		if err != nil || strings.Contains(header, `\u`) {
			return
		}
		fast, ok := parseHeaderFast([]byte(header))
		if portable, err := parseHeaderPortable([]byte(header)); ok && err == nil && !reflect.DeepEqual(fast, portable) {
			t.Fatalf("fast: %v\nportable: %v", fast, portable)
		}
	})
}

// wantSound checks a parser's result on arbitrary input.
func wantSound(t *testing.T, tensors []Tensor, err error) {
	if err != nil && strings.Contains(err.Error(), "\n") {
		t.Fatalf("an error of several lines: %q", err)
	}
	for _, tensor := range tensors {
		wantSpan(t, tensor)
	}
}
