// Package prompts reads files of prompts: text lines or JSON Lines.
package prompts

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/cleave/cleave/internal/jsonfile"
	"github.com/cleave/cleave/internal/textfile"
)

// MaxBytes bounds one prompt.
const MaxBytes = 64 << 20

// An Entry is text or, if IDs is not nil, token ids.
type Entry struct {
	Text string
	IDs  []int
	// Origin names the entry in errors.
	Origin string
}

var (
	errEncoding = errors.New("not UTF-8, nor UTF-16 with a byte-order mark")
	errTooLarge = fmt.Errorf("more than %d bytes in one prompt", MaxBytes)
)

var objectStart = regexp.MustCompile(`^\{\s*"`)

func checkText(text []byte) error {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return errEncoding
	}
	return nil
}

// Whole reads all of r as one prompt.
func Whole(r io.Reader, name string) (Entry, error) {
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(r), MaxBytes+1))
	if err == nil && len(text) > MaxBytes {
		err = errTooLarge
	} else if err == nil {
		err = checkText(text)
	}
	if err != nil {
		return Entry{}, fmt.Errorf("%s: %w", name, err)
	}
	return Entry{Text: string(text), Origin: name}, nil
}

// Lines yields a prompt for each line that is not blank, without the white space around it. The
// file is JSON Lines if its name says so or if its first line starts like a JSON object.
func Lines(r io.Reader, name string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		scanner := bufio.NewScanner(textfile.NewReader(r))
		scanner.Buffer(nil, MaxBytes)
		scanner.Split(scanLines)
		extension := strings.ToLower(filepath.Ext(name))
		isJSON, found := extension == ".jsonl" || extension == ".ndjson" || extension == ".json", false
		for number := 1; scanner.Scan(); number++ {
			// A mark in mid-file comes from joining files.
			line := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\ufeff")))
			if len(line) == 0 {
				continue
			}
			isJSON = isJSON || !found && objectStart.Match(line)
			entry, err := Entry{Text: string(line)}, checkText(line)
			if found = true; isJSON && err == nil {
				entry, err = parseJSON(line)
			}
			if entry.Origin = fmt.Sprintf("%s:%d", name, number); err != nil {
				yield(Entry{}, fmt.Errorf("%s: %w", entry.Origin, err))
				return
			}
			if !yield(entry, nil) {
				return
			}
		}
		switch err := scanner.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(Entry{}, fmt.Errorf("%s: %w", name, errTooLarge))
		case err != nil:
			yield(Entry{}, fmt.Errorf("%s: %w", name, err))
		case !found:
			yield(Entry{}, fmt.Errorf("%s: no input in it", name))
		}
	}
}

// scanLines ends a line at LF, CRLF or a lone CR.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0 || data[end] == '\r' && end+1 == len(data):
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

// promptKeys are tried in order, so that the output of generate reads back as its prompts.
var promptKeys = []string{"prompt", "prompt_ids", "ids", "input_ids", "text"}

// parseJSON takes a string, a list of ids, or an object with one of them under a prompt key.
func parseJSON(line []byte) (Entry, error) {
	var value json.RawMessage
	if err := jsonfile.Unmarshal(line, &value); err != nil {
		return Entry{}, fmt.Errorf("not one JSON value on one line: %w", errors.Unwrap(err))
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(value, &object) == nil {
		for _, key := range promptKeys {
			if field, ok := object[key]; ok && string(field) != "null" {
				value = field
				break
			}
		}
	}
	var entry Entry
	isList := value[0] == '[' && !bytes.Contains(value, []byte("null")) // which would read as id 0
	if value[0] == '"' && json.Unmarshal(value, &entry.Text) == nil || isList && json.Unmarshal(value, &entry.IDs) == nil {
		return entry, nil
	}
	return Entry{}, fmt.Errorf("want a string, a list of token ids, or an object with one under %s", strings.Join(promptKeys, ", "))
}
