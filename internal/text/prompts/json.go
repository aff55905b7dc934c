package prompts

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/jsonfile"
)

// jsonStart matches the first line of an object, or of a list of strings or objects.
var jsonStart = regexp.MustCompile(`^(\{|\[(\s*\{)?)\s*("|$)`)

// promptKeys are tried in order, so that the output of generate reads back as its prompts.
var promptKeys = []string{"prompt", "prompt_ids", "ids", "input_ids", "text"}

func parseLine(line []byte) (Entry, error) {
	var value json.RawMessage
	if err := jsonfile.Unmarshal(line, &value); err != nil {
		return Entry{}, fmt.Errorf("not one JSON value on one line: %w", cmp.Or(errors.Unwrap(err), err))
	}
	return parseValue(value)
}

// parseValue takes a string, a list of ids, or an object with one of them under a prompt key, or with messages.
func parseValue(value json.RawMessage) (Entry, error) {
	var entry Entry
	var object map[string]json.RawMessage
	if json.Unmarshal(value, &object) == nil {
		for _, key := range promptKeys {
			if field, ok := object[key]; ok && string(field) != "null" {
				delete(object, key)
				value, entry.OtherKeys = field, slices.Sorted(maps.Keys(object))
				break
			}
		}
		if value[0] == '{' && object["messages"] != nil {
			return Entry{Chat: object}, nil
		}
	}
	isList := value[0] == '[' && !bytes.Contains(value, []byte("null")) // which would read as id 0
	if value[0] == '"' && json.Unmarshal(value, &entry.Text) == nil || isList && json.Unmarshal(value, &entry.IDs) == nil {
		return entry, nil
	}
	return Entry{}, fmt.Errorf("want a string, a list of token ids, or an object with one under %s, or with messages", strings.Join(promptKeys, ", "))
}

// readDocument reads a file that is one JSON value, of which start has been scanned: a prompt or a
// list of prompts.
func readDocument(scanner *bufio.Scanner, start []byte, name string, yield func(Entry, error) bool) {
	text := start
	for len(text) <= maxBytes && scanner.Scan() {
		text = append(append(text, '\n'), scanner.Bytes()...)
	}
	err := cmp.Or(scanError(scanner), checkText(text))
	if len(text) > maxBytes {
		err = errTooLarge
	}
	var value json.RawMessage
	if err == nil {
		err = jsonfile.Unmarshal(text, &value)
	}
	if err != nil {
		yieldFrom(name, Entry{}, err, yield)
		return
	}
	var items []json.RawMessage
	if entry, err := parseValue(value); err == nil || json.Unmarshal(value, &items) != nil {
		yieldFrom(name, entry, err, yield)
		return
	}
	for i, item := range items {
		if entry, err := parseValue(item); !yieldFrom(fmt.Sprintf("%s, item %d", name, i+1), entry, err, yield) {
			return
		}
	}
}
