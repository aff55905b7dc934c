// Package jinja runs the part of Jinja that chat templates use, with the settings and the results of transformers.
// Whatever lies outside that part is an error. A template comes with a downloaded model, so its work is bounded.
//
// The parser turns each construct straight into a closure. Errors travel as panics of the type failure, and
// never leave the package as such.
package jinja

import (
	"fmt"
	"strings"
)

const (
	// maxNesting bounds the syntax, and maxCalls the macros that call each other.
	maxNesting = 400
	maxCalls   = 100
	// maxValueDepth bounds a value that is printed or compared.
	maxValueDepth = 400
	maxSteps      = 20_000_000
	// A rendering may make baseBytes of values, and bytesPerInput for each byte that it is given. Templates often
	// build a text by adding to it, which copies it each time.
	baseBytes, bytesPerInput = 256 << 20, 256
	// maxText bounds one string, and the output.
	maxText  = 64 << 20
	maxRange = 100_000 // as in Jinja's sandbox
)

// A Template is safe for concurrent use.
type Template struct{ body block }

// Compile parses a template.
func Compile(source string) (t *Template, err error) {
	p := &parser{}
	defer catch(&err, &p.line)
	p.tokens = lex(source, &p.line)
	return &Template{p.template()}, nil
}

// Render takes variables with the values of package ordered.
func (t *Template) Render(variables map[string]any) (text string, err error) {
	r := &run{steps: maxSteps, bytes: baseBytes, out: &strings.Builder{}}
	defer catch(&err, &r.line)
	top := (&scope{run: r, names: globals}).inner()
	for name, value := range variables {
		top.set(name, r.fromJSON(value))
	}
	t.body(top)
	return r.out.String(), nil
}

type failure string

func failf(format string, args ...any) { panic(failure(fmt.Sprintf(format, args...))) }

func catch(err *error, line *int) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = fmt.Errorf("line %d: %s", *line, cause)
	default:
		panic(cause)
	}
}

// A run is one rendering, with what it has left to spend.
type run struct {
	out          *strings.Builder
	line, calls  int
	steps, bytes int
}

func (r *run) step(count int) {
	if r.steps -= count; r.steps < 0 {
		failf("the template takes more than %d steps", maxSteps)
	}
}

// scan pays for reading a text.
func (r *run) scan(text string) string {
	const bytesPerStep = 64
	r.step(1 + len(text)/bytesPerStep)
	return text
}

// reserve pays for a value before it is made.
func (r *run) reserve(count, bytesEach int) {
	if bytesEach > 0 && count > maxText/bytesEach {
		failf("the template makes a value of more than %d bytes", maxText)
	}
	if r.bytes -= count * bytesEach; r.bytes < 0 {
		failf("the template takes too much memory")
	}
}

func (r *run) write(to *strings.Builder, text string) {
	if r.reserve(len(text), 1); to.Len()+len(text) > maxText {
		failf("the template writes more than %d bytes", maxText)
	}
	to.WriteString(text)
}

// capture returns what a block writes.
func (s *scope) capture(body block) (string, signal) {
	outer := s.out
	s.out = &strings.Builder{}
	ended := body(s)
	text := s.out.String()
	s.out = outer
	return text, ended
}

// A scope has the variables of the template, of a macro's call or of one turn of a loop.
type scope struct {
	*run
	outer *scope
	names map[string]any
}

func (s *scope) inner() *scope { return &scope{run: s.run, outer: s} }

func (s *scope) set(name string, value any) {
	if s.names == nil {
		s.names = map[string]any{}
	}
	s.names[name] = value
}

func (s *scope) get(name string) any {
	for at := s; at != nil; at = at.outer {
		s.step(1)
		if value, ok := at.names[name]; ok {
			return value
		}
	}
	return undefined{name: name}
}
