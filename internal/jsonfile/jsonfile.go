// Package jsonfile reads the JSON files of a model folder as Python reads them.
package jsonfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/minio/simdjson-go"

	"github.com/cleave/cleave/internal/textfile"
)

// MaxSize bounds every JSON file. The largest tokenizer.json in use has about 35 MB.
const MaxSize = 256 << 20

// Read decodes the file into v. A missing file gives an error that matches fs.ErrNotExist.
func Read(path string, v any) error {
	data, err := textfile.Read(path, MaxSize)
	if err != nil {
		return err
	}
	if err := Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Unmarshal is json.Unmarshal that also takes Python's NaN, Infinity and -Infinity, and whose
// syntax errors give the line. NaN reads as null and an infinity as the largest float64.
func Unmarshal(data []byte, v any) error {
	err := json.Unmarshal(data, v)
	if _, bad := errors.AsType[*json.SyntaxError](err); bad {
		data = replaceNonFinite(data)
		err = json.Unmarshal(data, v)
	}
	if syntax, bad := errors.AsType[*json.SyntaxError](err); bad {
		return fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	return err
}

func replaceNonFinite(data []byte) []byte {
	out := make([]byte, 0, len(data))
	quoted := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case quoted && c == '\\' && i+1 < len(data):
			out = append(out, c, data[i+1])
			i++
		case !quoted && bytes.HasPrefix(data[i:], []byte("NaN")):
			out = append(out, "null"...)
			i += len("NaN") - 1
		case !quoted && bytes.HasPrefix(data[i:], []byte("Infinity")):
			out = append(out, "1.7976931348623157e308"...)
			i += len("Infinity") - 1
		default:
			quoted = quoted != (c == '"')
			out = append(out, c)
		}
	}
	return out
}

// FastObject parses a large JSON object with simdjson. It returns nil where the CPU lacks the
// instructions or the text is malformed; the caller then uses Unmarshal, whose errors say where.
func FastObject(data []byte) *simdjson.Object {
	if !simdjson.SupportedCPU() {
		return nil
	}
	parsed, err := simdjson.Parse(data, nil)
	if err != nil {
		return nil
	}
	iter := parsed.Iter()
	iter.Advance()
	_, root, err := iter.Root(nil)
	if err != nil {
		return nil
	}
	object, err := root.Object(nil)
	if err != nil {
		return nil
	}
	return object
}
