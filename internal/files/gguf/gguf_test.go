package gguf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testgguf"
)

func open(t *testing.T, path string) *File {
	t.Helper()
	file, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestEachTypeExpandsAsTheReferenceDoes(t *testing.T) {
	file := open(t, "testdata/blocks.gguf")
	for _, kind := range types {
		if kind.Name == "F32" {
			continue
		}
		stored, want := file.tensors[kind.Name], file.tensors[kind.Name+".weights"]
		if stored.Type != kind || !slices.Equal(kind.Expand(nil, stored.Data), want.Type.Expand(nil, want.Data)) {
			t.Errorf("%s has other weights", kind.Name)
		}
	}
}

func vector(name string) testgguf.Tensor {
	return testgguf.Tensor{Name: name, Dims: []uint64{8}, Data: make([]byte, 32)}
}

var sampleKeys = testgguf.Keys{"a": uint32(7), "b": float32(1e-5), "c": []string{"x", ""}, "d": []int32{-2}, "e": true}

func TestMetadataReadsAsJSONWould(t *testing.T) {
	file := open(t, testgguf.Write(t, filepath.Join(t.TempDir(), "a.gguf"), sampleKeys))
	for key, want := range map[string]any{"a": 7.0, "b": 1e-5, "c": []any{"x", ""}, "d": []any{-2.0}, "e": true, "f": nil} {
		if got := file.Value(key); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", key, got, want)
		}
	}
}

func TestEveryCutOfAFileIsRefused(t *testing.T) {
	whole := testgguf.Encode(sampleKeys, vector("v"), vector("w"))
	for length := range len(whole) + 1 {
		if _, _, err := parse(whole[:length]); (err == nil) != (length == len(whole)) {
			t.Fatalf("%d of %d bytes: %v", length, len(whole), err)
		}
	}
}

func TestDamagedFilesAreRefusedByName(t *testing.T) {
	patched := func(at int, word uint64) []byte {
		data := testgguf.Encode(testgguf.Keys{"c": []string{"x"}}, vector("v"))
		binary.LittleEndian.PutUint64(data[at:], word)
		return data
	}
	for want, data := range map[string][]byte{
		"not a GGUF file":         []byte("<!DOCTYPE html>"),
		"empty":                   nil,
		"big-endian":              patched(4, 3<<24),
		"version 4":               patched(4, 4),
		"tensors, over the limit": patched(8, 1<<60),
		"keys, over the limit":    patched(16, 1<<40),
		"bytes in a name":         patched(24, 1<<63),
		"unknown type 99":         patched(33, 99),
		`items in "c"`:            patched(41, 1<<62),
		"cut short":               patched(49, 1<<64-1),
		"impossible shape":        testgguf.Encode(nil, testgguf.Tensor{Name: "v", Dims: []uint64{1 << 40, 1 << 40}}),
		"no multiple of Q4_K's":   testgguf.Encode(nil, testgguf.Tensor{Name: "v", Type: 12, Dims: []uint64{32}}),
		"is also in":              testgguf.Encode(nil, vector("v"), vector("v")),
		"no power of two":         testgguf.Encode(testgguf.Keys{"general.alignment": uint32(0)}),
	} {
		path := filepath.Join(t.TempDir(), "a.gguf")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), path, "PATH"), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASplitSetNeedsAllItsParts(t *testing.T) {
	paths := Parts(filepath.Join(t.TempDir(), "m-00001-of-00003.gguf"))
	write := func(part, number int) {
		keys := testgguf.Keys{"split.no": uint32(number), "split.count": uint32(3), "split.tensors.count": int32(3)}
		testgguf.Write(t, paths[part], keys, vector(fmt.Sprint("v", part)))
	}
	write(0, 0)
	write(1, 1)
	if _, err := Open(paths[0]); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), paths[2]) {
		t.Errorf("without the last part: %v", err)
	}
	write(2, 1)
	if _, err := Open(paths[0]); err == nil || !strings.Contains(err.Error(), "is not part 3") {
		t.Errorf("with a wrong part: %v", err)
	}
	write(2, 2)
	if _, err := Open(paths[1]); err == nil || !strings.Contains(err.Error(), "name "+paths[0]) {
		t.Errorf("from the second part: %v", err)
	}
	if tensors := open(t, paths[0]).Tensors(); len(tensors) != 3 || tensors[2].File != paths[2] {
		t.Errorf("got %v", tensors)
	}
}

func TestATypePicksTheFileThatLlamaCppWould(t *testing.T) {
	models := Models([]string{
		"README.md", "m-BF16.gguf", "mmproj-F16.gguf", "m-F16.gguf", "m-UD-Q4_K_XL.gguf", "m.q8_0.gguf",
		"Q6_K/m-Q6_K-00002-of-00002.gguf", "Q6_K/m-Q6_K-00001-of-00002.gguf",
	})
	for typeName, want := range map[string]string{
		"F16": "m-F16.gguf", "q4_k_xl": "m-UD-Q4_K_XL.gguf", "Q6_K": "Q6_K/m-Q6_K-00001-of-00002.gguf", "": "m.q8_0.gguf", "Q4_K": "", ".*": "",
	} {
		if got := Choose(models, typeName); got != want {
			t.Errorf("%q: got %q, want %q", typeName, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(testgguf.Encode(sampleKeys, vector("v"), testgguf.Tensor{Name: "q", Type: 14, Dims: []uint64{256, 1}, Data: make([]byte, 210)}))
	f.Fuzz(func(t *testing.T, data []byte) {
		metadata, tensors, _ := parse(data)
		for key := range metadata {
			if metadata.Value(key) == nil {
				t.Errorf("%q has no value", key)
			}
		}
		for _, tensor := range tensors {
			if tensor.Type.runs() && len(tensor.Type.Expand(nil, tensor.Data)) != tensor.elements() {
				t.Errorf("%q has the wrong size", tensor.Name)
			}
		}
	})
}

func TestAConfigKeepsTheDecimalPointsThatTransformersWants(t *testing.T) {
	got, err := Config{"final_logit_softcapping": 30.0, "routed_scaling_factor": 1, "hidden_size": 8.0, "head_dim": nil}.MarshalJSON()
	if want := `{"final_logit_softcapping":30.0,"hidden_size":8,"routed_scaling_factor":1.0}`; err != nil || string(got) != want {
		t.Errorf("got %s and %v", got, err)
	}
}

func TestAListLongerThanAnyModelsLayersIsRefused(t *testing.T) {
	Register(func(h *Header) *Conversion { return &Conversion{Config: Config{"size": h.Size("sizes")}} }, "long")
	keys := testgguf.Keys{"general.architecture": "long", "long.block_count": uint32(maxLayers), "long.sizes": make([]uint32, maxLayers+1)}
	if _, err := open(t, testgguf.Write(t, filepath.Join(t.TempDir(), "a.gguf"), keys, vector("v"))).Model(); err == nil || !strings.Contains(err.Error(), "long.sizes has") {
		t.Error(err)
	}
}
