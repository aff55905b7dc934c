// Command gotest runs "go test" with its arguments, and ends with the reasons why tests were skipped.
// "go test" itself shows those only among the output of every test.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

func main() {
	if err := run(exec.Command("go", append([]string{"test", "-json"}, os.Args[1:]...)...), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: go test:", err)
		os.Exit(1)
	}
}

func run(test *exec.Cmd, out io.Writer) error {
	test.Stderr = os.Stderr
	stream, err := test.StdoutPipe()
	if err != nil {
		return err
	}
	if err := test.Start(); err != nil {
		return err
	}
	r := report{out: out, held: map[string][]event{}, skipped: map[string][]string{}}
	for events := json.NewDecoder(stream); err == nil; {
		var e event
		if err = events.Decode(&e); err == nil {
			r.add(e)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	stream.Close() // after a bad event, nothing would read the rest
	r.printSkips()
	return cmp.Or(err, test.Wait())
}

// An event is described by "go doc test2json".
type event struct{ Action, Package, Test, Output string }

type report struct {
	out io.Writer
	// held has, by package, all output but that of the tests that have passed or were skipped. So it
	// keeps that of a test that a crash or a timeout cuts short.
	held map[string][]event
	// skipped has the names of tests by reason.
	skipped map[string][]string
}

var (
	progressLine = regexp.MustCompile(`^(=== (RUN|PAUSE|CONT|NAME) |PASS\n)`)
	loggedLine   = regexp.MustCompile(`^\s+\S+\.go:\d+: (.*)`)
)

func (r *report) add(e event) {
	switch {
	case e.Action == "build-output":
		fmt.Fprint(r.out, e.Output)
	case e.Action == "output" && !progressLine.MatchString(e.Output):
		r.held[e.Package] = append(r.held[e.Package], e)
	case e.Test == "" && (e.Action == "pass" || e.Action == "fail"):
		for _, line := range r.held[e.Package] {
			fmt.Fprint(r.out, line.Output)
		}
	case e.Test != "" && (e.Action == "pass" || e.Action == "skip"):
		if e.Action == "skip" {
			r.addSkip(e)
		}
		r.held[e.Package] = slices.DeleteFunc(r.held[e.Package], func(line event) bool { return line.Test == e.Test })
	}
}

// addSkip takes the last line that the test logged for its reason.
func (r *report) addSkip(e event) {
	reason := "no reason given"
	for _, line := range r.held[e.Package] {
		if logged := loggedLine.FindStringSubmatch(line.Output); line.Test == e.Test && logged != nil {
			reason = logged[1]
		}
	}
	name, _, _ := strings.Cut(e.Test, "/")
	r.skipped[reason] = append(r.skipped[reason], name)
}

func (r *report) printSkips() {
	const mostNames = 3
	if len(r.skipped) == 0 {
		fmt.Fprintln(r.out, "\nNo test was skipped.")
		return
	}
	fmt.Fprintln(r.out, "\nSkipped, in whole or in part:")
	for _, reason := range slices.Sorted(maps.Keys(r.skipped)) {
		names, rest := slices.Compact(slices.Sorted(slices.Values(r.skipped[reason]))), ""
		if len(names) > mostNames {
			names, rest = names[:mostNames], fmt.Sprintf(" and %d more", len(names)-mostNames)
		}
		fmt.Fprintf(r.out, "  %s\n      %s%s\n", reason, strings.Join(names, ", "), rest)
	}
}
