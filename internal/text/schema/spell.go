package schema

import (
	"slices"
	"strings"

	g "github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

// A Syntax says how values are written. The zero value is JSON.
type Syntax struct {
	// Python also takes its words for true, false and null, and single quotes.
	Python bool
	// Quote, if set, is a marker around strings that have no escapes. Keys are then bare and sorted, and there is no white space.
	Quote string
	// Pairs, if set, has the members of the outermost object in place of braces, colons and commas.
	Pairs *Pairs
	// Forbidden, if set, has the strings that cannot be written, and Reserved the characters that a bare key cannot have.
	Forbidden *g.Language
	Reserved  string
}

// Pairs put a bare key after Before, and its value between Middle and After.
type Pairs struct {
	Before, Middle, After, Between *g.Expression
	// Bare leaves a string without quotes and escapes.
	Bare bool
}

var (
	// White space is bounded, or a small model may never get past it.
	whiteSpace = lazily(`( |\n[ \t]{0,40})?`)
	bareKey    = lazily(`[-\w.]+`)
)

// Space is the white space that may come before a JSON value.
func Space() *g.Expression { return whiteSpace().Spell(g.Encoding{}) }

// Spell returns the texts of the schema's values.
func (s *Schema) Spell() *g.Expression {
	w := newWriter(s.syntax)
	if s.syntax.Pairs == nil {
		return w.value(s.root)
	}
	var choices []*g.Expression
	for _, a := range s.root.alternatives {
		if a.possibleTypes() != 0 {
			choices = append(choices, w.members(&a.object, w.pairLayout(s.syntax.Pairs)))
		}
	}
	return g.Choice(choices...)
}

// Admits reports whether a value of package ordered could be written as JSON.
func (s *Schema) Admits(value any) bool { return admits(s.root, value) }

// AdmitsProperty is Admits for one member of the outermost object.
func (s *Schema) AdmitsProperty(name string, value any) bool {
	return slices.ContainsFunc(s.root.alternatives, func(a *alternative) bool {
		return slices.ContainsFunc(a.object.members, func(m member) bool { return m.name == name && admits(m.value, value) }) ||
			slices.ContainsFunc(a.object.others, func(o others) bool { return o.keys.Has(name) && admits(o.value, value) })
	})
}

func admits(s *shape, value any) bool {
	return newWriter(Syntax{}).value(s).Has(string(ordered.Append(nil, value)))
}

type writer struct {
	Syntax
	space  *g.Expression
	values map[*shape]*g.Expression
}

func newWriter(syntax Syntax) *writer {
	w := &writer{Syntax: syntax, space: g.Nothing, values: map[*shape]*g.Expression{}}
	if syntax.Quote == "" {
		w.space = Space()
	}
	return w
}

func (w *writer) value(s *shape) *g.Expression {
	if s.possible && w.values[s] == nil {
		w.values[s] = g.Lazy(func() []*g.Expression { return w.choices(s, w.quoted) })
	}
	return w.values[s]
}

func (w *writer) choices(s *shape, text func(*g.Text) *g.Expression) (choices []*g.Expression) {
	for _, a := range s.alternatives {
		types := a.possibleTypes()
		for i, words := range [][2]string{{"null", "None"}, {"true", "True"}, {"false", "False"}} {
			if types&(nullType<<i) == 0 {
				continue
			} else if choices = append(choices, g.Literal(words[0])); w.Python {
				choices = append(choices, g.Literal(words[1]))
			}
		}
		if types&numberType != 0 {
			choices = append(choices, a.number.Spell(g.Encoding{}))
		}
		if types&stringType != 0 {
			choices = append(choices, text(a.text))
		}
		if types&arrayType != 0 {
			choices = append(choices, w.array(&a.array))
		}
		if types&objectType != 0 {
			choices = append(choices, w.object(&a.object))
		}
	}
	return choices
}

func (w *writer) quoted(t *g.Text) *g.Expression { return w.quotedIn(t, g.Encoding{}) }

func (w *writer) quotedIn(t *g.Text, encoding g.Encoding) *g.Expression {
	if w.Quote != "" {
		marker := new(g.Builder).Words(w.Quote).Spell(g.Encoding{Markers: true})
		return g.Sequence(marker, t.Spell(g.Encoding{}), marker)
	}
	within := func(quote rune) *g.Expression {
		encoding.Quote = quote
		return g.Sequence(g.Literal(string(quote)), t.Spell(encoding), g.Literal(string(quote)))
	}
	if w.Python {
		return g.Choice(within('"'), within('\''))
	}
	return within('"')
}

func (w *writer) array(a *array) *g.Expression {
	rests := map[int]*g.Expression{}
	var rest func(count int) *g.Expression
	rest = func(count int) *g.Expression {
		if a.count.most == g.Unbounded {
			count = min(count, max(a.count.least, len(a.prefix), 1))
		}
		if rests[count] == nil {
			rests[count] = g.Lazy(func() (choices []*g.Expression) {
				if comma := g.Literal(","[:min(count, 1)]); count < a.count.most {
					choices = append(choices, g.Sequence(comma, w.space, w.value(a.item(count)), rest(count+1)))
				}
				if count >= a.count.least {
					choices = append(choices, g.Sequence(w.space, g.Literal("]")))
				}
				return choices
			})
		}
		return rests[count]
	}
	return g.Sequence(g.Literal("["), rest(0))
}

// A layout says how the members of an object are written.
type layout struct {
	first, between *g.Expression
	key            func(string) *g.Expression
	otherKey       func(others) *g.Expression
	// value has all that follows a key.
	value func(*shape) *g.Expression
}

func otherBareKey(o others) *g.Expression { return o.bareKeys.Spell(g.Encoding{}) }

func (w *writer) object(o *object) *g.Expression {
	l := layout{first: w.space, between: g.Sequence(g.Literal(","), w.space), key: g.Literal, otherKey: otherBareKey}
	l.value = func(s *shape) *g.Expression { return g.Sequence(g.Literal(":"), w.space, w.value(s)) }
	if w.Quote == "" {
		l.otherKey = func(o others) *g.Expression { return w.quoted(o.keys) }
		l.key = func(name string) *g.Expression {
			b := &g.Builder{}
			return w.quotedIn(b.Text(b.Words(name), 0, g.Unbounded), g.Encoding{Exact: true})
		}
	} else {
		sorted := *o
		sorted.members = slices.SortedStableFunc(slices.Values(o.members), func(a, b member) int {
			return strings.Compare(strings.ToLower(a.name), strings.ToLower(b.name))
		})
		o = &sorted
	}
	return g.Sequence(g.Literal("{"), w.members(o, l), w.space, g.Literal("}"))
}

func (w *writer) pairLayout(p *Pairs) layout {
	return layout{
		first: p.Before, between: g.Sequence(p.Between, p.Before), key: g.Literal, otherKey: otherBareKey,
		value: func(s *shape) *g.Expression {
			if !p.Bare {
				return g.Sequence(p.Middle, w.value(s), p.After)
			}
			choices := w.choices(s, func(t *g.Text) *g.Expression { return t.Spell(g.Encoding{}) })
			return g.Sequence(p.Middle, g.Choice(choices...), p.After)
		},
	}
}
