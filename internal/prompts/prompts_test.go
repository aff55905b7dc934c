package prompts

import (
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func readAll(text, name string) (entries []Entry, err error) {
	for entry, err := range Lines(iotest.OneByteReader(strings.NewReader(text)), name) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, Entry{Text: entry.Text, IDs: entry.IDs})
	}
	return entries, nil
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("café\r\n{b}\r\n")
	want := []Entry{{Text: "café"}, {Text: "{b}"}}
	for _, text := range []string{
		"café\n{b}\n", "café\n{b}", "\ufeffcafé\r\n{b}\r\n", "café\r{b}\r", "\n  café \n\t\n{b}\n\n", utf16,
		`{"prompt": "café", "loss": NaN}` + "\n\n" + `{"text": "{b}"}`,
	} {
		if got, err := readAll(text, "prompts.txt"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v and %v", text, got, err)
		}
	}
}

func TestJSONLinesKeepTheirTextExactly(t *testing.T) {
	got, err := readAll(`" a\n"`+"\n[1, 2]\n"+`{"ids": [3], "text": "c"}`, "prompts.jsonl")
	if want := []Entry{{Text: " a\n"}, {IDs: []int{1, 2}}, {IDs: []int{3}}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "f: no input",
		"a\r\ncaf\xe9":                    "f:2: not UTF-8",
		"a\x00b\x00":                      "f:1: not UTF-8",
		`{"prompt": "a"}` + "\n\n{":       "f:3: not one JSON value",
		`{"prompt": "a"}` + "\n{}":        "f:2: want a string",
		`{"prompt": "a",}`:                "f:1: not one JSON value",
		`{"question": "a"}`:               "f:1: want a string",
		`{"ids": [1]}` + "\n[1.5]":        "f:2: want a string",
		`{"ids": [1]}` + "\n[null, 1, 2]": "f:2: want a string",
	} {
		if _, err := readAll(text, "f"); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
