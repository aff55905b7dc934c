// Package testgrammar draws the texts of a grammar, and holds JSON to a schema with an independent validator.
package testgrammar

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/cleave/cleave/internal/text/grammar"
)

const end = 256

var bytes = grammar.NewVocabulary(end, func(id int) (string, bool) { return string([]byte{byte(id)}), false })

// Draw returns some texts of the grammar, and fails the test at a dead end.
func Draw(t testing.TB, e *grammar.Expression, count int) (texts []string) {
	t.Helper()
	const longest, favoured = 2000, "\"'}]),<>\\-.0ab@:"
	m, random := grammar.NewMatcher(e, bytes, []int{end}), rand.New(rand.NewPCG(1, 2))
	for range count {
		var ids []int
		var text []byte
		for len(ids) < longest {
			var allowed []int
			mask := m.Mask(ids)
			for id := range end + 1 {
				if mask.Has(id) && (id == end || strings.IndexByte(favoured, byte(id)) >= 0) {
					allowed = append(allowed, slices.Repeat([]int{id}, 12)...)
				} else if mask.Has(id) {
					allowed = append(allowed, id)
				}
			}
			if allowed == nil {
				t.Fatalf("nothing can follow %q", text)
			}
			id := allowed[random.IntN(len(allowed))]
			if id == end {
				texts = append(texts, string(text))
				break
			}
			ids, text = append(ids, id), append(text, byte(id))
		}
	}
	if len(texts) < count/10 {
		t.Fatalf("only %d of %d texts came to an end", len(texts), count)
	}
	return texts
}

// Validator returns a function that says what is wrong with a JSON text.
func Validator(t testing.TB, schema string) func(text string) error {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err == nil {
		err = compiler.AddResource("urn:test", document)
	}
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile("urn:test")
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}
