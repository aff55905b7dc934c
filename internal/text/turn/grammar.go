package turn

import (
	"errors"
	"fmt"
	"slices"

	g "github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
	"github.com/cleave/cleave/internal/text/schema"
)

func (p pattern) spell() *g.Expression { return p.language().Spell(g.Encoding{Markers: true}) }

// textWithout is any text that has no match of a pattern.
func textWithout(p pattern) *g.Expression {
	return new(g.Builder).Without(g.Anything, p.language()).Spell(g.Encoding{Markers: true})
}

// Grammar returns the replies that the request allows, or nil if that is any. It leaves the reasoning free.
func (r *Request) Grammar() (*g.Expression, error) {
	holdsCalls := r.readsCalls() && (r.Choice == MustCall || r.Schema != nil || slices.ContainsFunc(r.Tools, func(t Tool) bool { return t.Strict }))
	bansCalls := len(r.Tools) > 0 && r.Choice == MustNotCall && r.calls.unmarked == ""
	if r.Schema == nil && !holdsCalls && !bansCalls {
		return nil, nil
	} else if r.Continues && r.Schema != nil {
		return nil, errors.New("a message that is continued cannot be held to a schema")
	}
	var compiler schema.Compiler
	var content, group *g.Expression
	if r.Schema != nil {
		compiled, err := compiler.Compile(r.Schema, false)
		if err != nil {
			return nil, fmt.Errorf("JSON schema: %w", err)
		}
		content = g.Sequence(schema.Space(), compiled.Spell(schema.Syntax{}))
	}
	// Without a marker, a call could not be told from JSON content.
	if holdsCalls && (r.Schema == nil || r.calls.unmarked == "" || r.Choice == MustCall) {
		var err error
		if group, err = r.callGroup(&compiler); err != nil {
			return nil, err
		}
	}
	if r.Schema == nil && r.Choice != MustCall {
		return g.Sequence(r.opening(false), r.freeText(group)), nil
	}
	if group != nil && !r.Single && !r.calls.single {
		group = g.Sequence(group, pattern("~").spell(), g.Repeat(g.Sequence(group, pattern("~").spell())))
	}
	if r.Choice == MustCall {
		content = nil
	} else if r.reasoning != nil {
		content = g.Sequence(r.reasoning.answer.spell(), content)
	}
	return g.Sequence(r.opening(true), g.Choice(content, group)), nil
}

// opening is the reasoning and the white space around it. Free text may follow that, and then covers all but an open one.
func (r *Request) opening(beforeStructure bool) *g.Expression {
	gap, stage := pattern(`\n{0,2}`).spell(), r.stage()
	if stage == afterReasoning {
		return gap
	}
	rest := g.Sequence(textWithout(".*"+r.reasoning.close+".*"), r.reasoning.close.spell(), r.reasoning.header.spell())
	if stage == beforeReasoning {
		rest = g.Optional(g.Sequence(gap, r.reasoning.open.spell(), rest))
	}
	if !beforeStructure || r.reasoning.header != "" {
		return rest
	}
	return g.Sequence(rest, gap)
}

// freeText is any text in which each call is one of a group.
func (r *Request) freeText(group *g.Expression) *g.Expression {
	if r.calls.unmarked != "" {
		return g.Choice(textWithout(`\s*`+r.calls.trigger()+".*"), g.Sequence(pattern("~").spell(), group))
	}
	text := textWithout(".*" + r.calls.trigger() + ".*")
	if r.Single || r.calls.single {
		return g.Sequence(text, g.Optional(group))
	}
	return g.Sequence(text, g.Repeat(g.Sequence(group, text)))
}

// callGroup is all from an open marker to its end marker.
func (r *Request) callGroup(compiler *schema.Compiler) (*g.Expression, error) {
	f := r.calls
	opening, middle, closing := g.Nothing, f.middle.spell(), g.Nothing
	switch f.notation {
	case inEnvelope:
		opening, middle, closing = pattern(`\{~"name": ?"`).spell(), pattern(`",~"`+f.argumentsKey+`": ?`).spell(), pattern(`~\}`).spell()
	case asJSON:
		middle = g.Sequence(middle, schema.Space())
	}
	var calls []*g.Expression
	for _, tool := range r.Tools {
		parameters := tool.Parameters
		if !tool.Strict && r.Choice != MustCall {
			parameters = true
		} else if parameters == nil {
			parameters = ordered.NewObject("additionalProperties", false)
		}
		compiled, err := compiler.Compile(parameters, true)
		if err != nil {
			return nil, fmt.Errorf("the parameters of the tool %s: %w", tool.Name, err)
		}
		calls = append(calls, g.Sequence(g.Literal(tool.Name), middle, compiled.SpellArguments(f.syntax())))
	}
	call, more := g.Sequence(opening, g.Choice(calls...), closing), g.Nothing
	if f.next != "" && !r.Single {
		more = g.Repeat(g.Sequence(f.next.spell(), call))
	}
	return g.Sequence(f.open.spell(), call, more, f.end.spell()), nil
}

func (c *callFormat) syntax() schema.Syntax {
	switch c.notation {
	case asGemma:
		return schema.Syntax{Quote: gemmaQuote}
	case asPython:
		return schema.Syntax{Python: true, Pairs: &schema.Pairs{Before: g.Nothing, Middle: c.value.spell(), After: g.Nothing, Between: pattern(", ?").spell()}}
	case asTags:
		return schema.Syntax{Python: true, Pairs: &schema.Pairs{
			Before: c.key.spell(), Middle: (c.value + pattern(c.padding)).spell(), After: pattern(c.padding + c.valueEnd).spell(),
			Between: g.Nothing, BareUntil: c.valueEnd,
		}}
	}
	return schema.Syntax{}
}
