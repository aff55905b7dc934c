package turn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	} else if r.Continues && (r.Schema != nil || r.Choice == MustCall) {
		return nil, errors.New("a message that is continued cannot be held to a schema or to a call")
	}
	var compiler schema.Compiler
	var content, group *g.Expression
	if r.Schema != nil {
		compiled, err := compiler.Compile(r.Schema)
		if err != nil {
			return nil, fmt.Errorf("JSON schema: %w", err)
		}
		content = g.Sequence(schema.Space(), compiled.Spell())
	}
	if holdsCalls {
		var err error
		if group, err = r.callGroup(&compiler); err != nil {
			return nil, err
		}
	}
	if r.Schema == nil && bansCalls && r.reasoning != nil && r.reasoning.header != "" && !r.Continues {
		content = textWithout(".*" + r.calls.trigger() + ".*") // after the header of an answer, as any other is a call's
	} else if r.Schema == nil && r.Choice != MustCall {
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
	for i, tool := range r.Tools {
		parameters, enforces := tool.Parameters, tool.Strict || r.Choice == MustCall
		if !enforces {
			parameters = true
		} else if parameters == nil {
			parameters = ordered.NewObject("additionalProperties", false)
		}
		compiled, err := compiler.CompileArguments(parameters, f.syntax())
		if err != nil {
			return nil, fmt.Errorf("the parameters of the tool %s: %w", tool.Name, err)
		} else if enforces {
			r.Tools[i].enforced = compiled
		}
		calls = append(calls, g.Sequence(g.Literal(tool.Name), middle, compiled.Spell()))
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
		return schema.Syntax{Quote: gemmaQuote, Forbidden: pattern(".*" + gemmaQuote + ".*").language(), Reserved: `:,{}"'<`}
	case asPython:
		return schema.Syntax{Python: true, Reserved: " \t\r\n'\"(),=", Pairs: &schema.Pairs{
			Before: g.Nothing, Middle: c.value.spell(), After: g.Nothing, Between: pattern(", ?").spell(),
		}}
	case asTags:
		marked := pattern(".*(" + strings.Join(c.markers(), "|") + ").*")
		return schema.Syntax{Python: true, Forbidden: marked.language(), Reserved: "<>", Pairs: &schema.Pairs{
			Before: c.key.spell(), Middle: (c.value + pattern(c.padding)).spell(), After: pattern(c.padding + c.valueEnd).spell(),
			Between: g.Nothing, Bare: true,
		}}
	}
	return schema.Syntax{}
}
