// Package schema turns a JSON Schema into a grammar. The grammar has no text that the schema refuses: a keyword is
// enforced, or it is an error that names it. docs/agents.md lists both kinds.
//
// Each object of the document becomes a node. A value has to match a set of nodes at once, and each such set that
// can arise becomes a shape: alternatives whose references and combinations have all been worked out.
package schema

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

// MaxBytes bounds a document.
const MaxBytes = 1 << 20

// A Schema is immutable.
type Schema struct {
	root   *shape
	syntax Syntax
}

// A Compiler bounds the work of all its schemas together. The zero value is ready.
type Compiler struct {
	grammar.Builder
	knownPatterns, knownNumbers map[string]*grammar.Language
}

// A compilation is that of one document. It keeps its first error, and then winds down.
type compilation struct {
	*Compiler
	document
	syntax Syntax
	// narrowed has each language without the strings that the syntax cannot write.
	narrowed map[*grammar.Language]*grammar.Language
	lastID   int
	shapes   map[string]*shape
	// unbuilt are the shapes that lack their alternatives, and built the others.
	unbuilt, built []*shape
	err            error
}

// Parse reads a document, as a value for Compile.
func Parse(text []byte) (any, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("it has more than %d bytes", MaxBytes)
	}
	value, err := ordered.Parse(text)
	if err == nil && value == nil {
		err = errors.New("it is null")
	}
	return value, err
}

// Compile takes a value of package ordered.
func (c *Compiler) Compile(value any) (*Schema, error) { return c.compile(value, Syntax{}, anyType) }

// CompileArguments narrows a schema to the objects that a syntax can write.
func (c *Compiler) CompileArguments(value any, syntax Syntax) (*Schema, error) {
	s, err := c.compile(value, syntax, objectType)
	if err != nil {
		return nil, err
	}
	for _, a := range s.root.alternatives {
		for _, m := range a.object.members {
			if strings.ContainsAny(m.name, syntax.Reserved) {
				return nil, fmt.Errorf("this model's calls cannot have the property %.100q", m.name)
			}
		}
		if a.object.onlyListed { // a function takes no argument that it does not list
			a.object.others = nil
		}
	}
	return s, nil
}

func (c *Compiler) compile(value any, syntax Syntax, types typeSet) (*Schema, error) {
	if c.knownPatterns == nil {
		c.knownPatterns, c.knownNumbers = map[string]*grammar.Language{}, map[string]*grammar.Language{}
	}
	work := &compilation{Compiler: c, syntax: syntax, shapes: map[string]*shape{}, narrowed: map[*grammar.Language]*grammar.Language{}}
	work.indexRoot(value)
	nodes := []*node{work.read(value, "#"), work.newNode(types)}
	work.refuseLoops()
	root := work.shapeOf(nodes)
	for len(work.unbuilt) > 0 && work.going(1) {
		next := work.unbuilt[0]
		work.unbuilt, work.built = work.unbuilt[1:], append(work.built, next)
		work.expand(next.nodes, false, func(nodes []*node) {
			next.alternatives = append(next.alternatives, work.merge(nodes))
		})
	}
	work.findPossible()
	if c.Err() != nil {
		return nil, fmt.Errorf("%w: it has too many properties, choices or counted characters", c.Err())
	} else if work.err != nil {
		return nil, work.err
	} else if !root.possible {
		return nil, errors.New("no value can match it")
	}
	return &Schema{root, syntax}, nil
}

// going counts some work, and reports whether all is well.
func (c *compilation) going(work int) bool { return c.Spend(work) && c.err == nil }

func (c *compilation) fail(place, keyword, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("%s at %.200q: %s", keyword, place, fmt.Sprintf(format, args...))
	}
}
