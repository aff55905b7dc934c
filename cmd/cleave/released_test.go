package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const releasedDir = "../../testdata/released"

var recording = flag.Bool("record-release", false, "write the records in testdata/released in place of checking them")

// facts are lines that say what a program may rely on.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

// dataKeys end the paths of objects whose keys are data and not fields.
var dataKeys = []string{".logit_bias", ".top_logprobs[]", "_profile"}

// addJSON adds the path and the type of everything in a decoded value.
func (f facts) addJSON(subject, path string, value any) {
	kind := "null"
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		// A chat's top_logprobs has objects with fields, and a text's has tokens for keys.
		isData := !strings.Contains(path, ".content[]") && slices.ContainsFunc(dataKeys, func(end string) bool { return strings.HasSuffix(path, end) })
		for key, member := range value {
			if isData {
				key = "*"
			}
			f.addJSON(subject, path+"."+key, member)
		}
	case []any:
		kind = "array"
		for _, element := range value {
			f.addJSON(subject, path+"[]", element)
		}
	case string:
		kind = "string"
	case float64:
		kind = "number"
	case bool:
		kind = "boolean"
	}
	if path == "" {
		return
	}
	f.add("%s %s %s", subject, path, kind)
	if !*recording { // a field that was null may have gained a value
		f.add("%s %s null", subject, path)
	}
}

// requireReleased fails for each line of a record that is no longer a fact. New facts are free.
func (f facts) requireReleased(t *testing.T, record string) {
	t.Helper()
	path := filepath.Join(releasedDir, record)
	if *recording {
		if err := os.WriteFile(path, []byte(strings.Join(slices.Sorted(maps.Keys(f)), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	released, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(strings.TrimSpace(string(released)), "\n") {
		if !f[line] {
			t.Errorf("released, and now gone or changed: %s", line)
		}
	}
}
