package jsonfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/minio/simdjson-go"
)

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, []byte(content), 0o444); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReadTakesWhatPythonAndEditorsWrite(t *testing.T) {
	for content, want := range map[string]any{
		"\ufeff\r\n [1]\r\n\r\n":          []any{1.0},
		"\xff\xfe[\x001\x00]\x00":         []any{1.0},
		`[NaN, Infinity, -Infinity]`:      []any{nil, math.MaxFloat64, -math.MaxFloat64},
		`{"NaN": "Infinity", "b": NaN}`:   map[string]any{"NaN": "Infinity", "b": nil},
		`["\"NaN", "\\", NaN, "\\\"NaN"]`: []any{`"NaN`, `\`, nil, `\"NaN`},
	} {
		var got any
		if err := Read(fileWith(t, content), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v, want %v", content, got, err, want)
		}
	}
}

func TestReadNamesTheFileAndTheCause(t *testing.T) {
	for content, cause := range map[string]string{
		"{\n\"a\": Infinity,\n\"b\": ,\n}":   "line 3",
		"{\n\"a\": 1":                        "line 2",
		"":                                   "the file is empty",
		"{\n\"a\": \"caf\xe9\"}":             "line 2 is not UTF-8",
		`[]`:                                 "found a list, want an object",
		`{"layers": 2.5}`:                    "layers: found 2.5, want a whole number",
		`{"layers": "two"}`:                  "layers: found a string, want a whole number",
		strings.Repeat("[", 20_000):          "depth",
		"version https://git-lfs.github.com": "Git LFS pointer",
	} {
		var config struct {
			Layers int `json:"layers"`
		}
		path := fileWith(t, content)
		if err := Read(path, &config); err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q: got %v, want %q", content, err, cause)
		}
	}
	if err := Read(filepath.Join(t.TempDir(), "absent"), new(any)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func TestFastObject(t *testing.T) {
	for _, text := range []string{"", " ", "[]", "1", `{"a":`, `{"a": NaN}`, `{"a": 1}{"b": 2}`} {
		if FastObject([]byte(text)) != nil {
			t.Errorf("accepted %q", text)
		}
	}
	object := FastObject([]byte("{\n\"a\": [1, \"é\"]\n}\n"))
	if (object != nil) != simdjson.SupportedCPU() {
		t.Fatalf("got %v where SupportedCPU is %v", object, simdjson.SupportedCPU())
	}
	if object != nil {
		if got, err := object.Map(nil); err != nil || !reflect.DeepEqual(got, map[string]any{"a": []any{int64(1), "é"}}) {
			t.Errorf("got %v, %v", got, err)
		}
	}
}

// FuzzUnmarshal checks that no input panics, and that the rewrite for Python leaves valid JSON alone.
func FuzzUnmarshal(f *testing.F) {
	for _, seed := range []string{`{"a": [NaN, -Infinity]}`, `["NaN\\", "\"Infinity"]`, `"\`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		FastObject(data)
		err := Unmarshal(data, new(json.RawMessage))
		if json.Valid(data) && (err != nil || string(replaceNonFinite(data, "null")) != string(data)) {
			t.Fatalf("%q became %q: %v", data, replaceNonFinite(data, "null"), err)
		}
	})
}
