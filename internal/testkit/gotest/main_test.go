package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"
)

func TestFailuresAreShownAndSkipsComeLast(t *testing.T) {
	const header = "package sample\nimport (\"os\"; \"testing\")\nvar _ = os.Exit\n"
	const skips = `
func TestQuiet(t *testing.T) { t.Log("chatter") }
func TestA(t *testing.T) { t.Log("chatter"); t.Skip("no tool") }
func TestB(t *testing.T) { for range 2 { t.Run("part", func(t *testing.T) { t.Parallel(); t.Skip("no tool") }) } }
func TestC(t *testing.T) { t.Skip("no root") }
`
	const summary = "\nSkipped, in whole or in part:\n  no root\n      TestC\n  no tool\n      TestA, TestB\n"
	for name, c := range map[string]struct {
		source, shown, end string
		passes             bool
	}{
		"skips alone":   {skips, "ok  \tsample", summary, true},
		"a failure":     {skips + `func TestD(t *testing.T) { t.Error("wrong sum") }`, "wrong sum\n--- FAIL: TestD", summary, false},
		"a crash":       {skips + `func TestD(t *testing.T) { t.Log("last words"); os.Exit(3) }`, "last words", summary, false},
		"a build error": {`func TestD(t *testing.T) { absent() }`, "undefined: absent", "\nNo test was skipped.\n", false},
	} {
		t.Run(name, func(t *testing.T) {
			test := exec.CommandContext(t.Context(), "go", "test", "-json", "-vet=off", ".")
			test.Dir = t.TempDir()
			files := fstest.MapFS{"go.mod": {Data: []byte("module sample\ngo 1.26\n")}, "sample_test.go": {Data: []byte(header + c.source)}}
			if err := os.CopyFS(test.Dir, files); err != nil {
				t.Fatal(err)
			}
			var out strings.Builder
			err := run(test, &out)
			got := out.String()
			if (err == nil) != c.passes || !strings.Contains(got, c.shown) || !strings.HasSuffix(got, c.end) || strings.Contains(got, "chatter") {
				t.Errorf("got %v after\n%s", err, got)
			}
		})
	}
}
