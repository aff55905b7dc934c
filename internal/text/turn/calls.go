package turn

import (
	"strings"

	"github.com/cleave/cleave/internal/text/ordered"
)

type callReader struct {
	*callFormat
	scanner
	tools []Tool
}

// calls returns nil unless all up to the end marker is whole and names known tools.
func (r *callReader) calls() (calls []Call) {
	for more := r.match(r.open); more; more = r.next != "" && r.match(r.next) {
		tool, arguments := r.call()
		// Where no marker starts a call, a model can get past the grammar.
		if arguments == nil || r.unmarked != "" && tool.enforced != nil && !tool.enforced.Admits(arguments) {
			return nil
		}
		calls = append(calls, Call{Name: tool.Name, Arguments: string(ordered.Append(nil, tool.typed(arguments, r.notation == asTags)))})
		if r.match(r.end) {
			return calls
		}
	}
	return nil
}

func (r *callReader) call() (*Tool, *ordered.Object) {
	if r.notation == inEnvelope {
		return r.envelope()
	}
	var tool *Tool
	for i, t := range r.tools {
		if strings.HasPrefix(r.rest, t.Name) && (tool == nil || len(t.Name) > len(tool.Name)) {
			tool = &r.tools[i]
		}
	}
	if tool == nil || !r.accept(tool.Name) || !r.match(r.middle) {
		return nil, nil
	}
	var value any
	switch r.notation {
	case asJSON:
		value = r.json()
	case asGemma:
		value, _ = r.literal(0)
	case asPython:
		value = r.namedArguments()
	default:
		value = r.taggedArguments()
	}
	arguments, _ := value.(*ordered.Object)
	return tool, arguments
}

func (r *callReader) envelope() (*Tool, *ordered.Object) {
	whole, _ := r.json().(*ordered.Object)
	var value any = ordered.NewObject()
	found := false
	for key, member := range whole.All() {
		if key == "arguments" || key == "parameters" {
			value, found = member, true
		} else if key != "name" && key != "type" && key != "id" {
			return nil, nil // an argument in the wrong place must not get lost
		}
	}
	if text, isText := value.(string); isText {
		value, _ = ordered.Parse([]byte(text))
	}
	arguments, _ := value.(*ordered.Object)
	for i, tool := range r.tools {
		if tool.Name == whole.Get("name") && (found || r.unmarked == "") {
			return &r.tools[i], arguments
		}
	}
	return nil, nil
}

func (r *callReader) namedArguments() *ordered.Object {
	arguments := ordered.NewObject()
	for length, _ := pythonName.language().Longest(r.rest); length > 0; length, _ = pythonName.language().Longest(r.rest) {
		name := r.rest[:length]
		r.rest = r.rest[length:]
		if !r.match(r.value) {
			return nil
		}
		value, ok := r.argument()
		if !ok {
			return nil
		}
		if arguments.Set(name, value); !r.match(`~,~`) {
			break
		}
	}
	return arguments
}

// taggedArguments gives each value as a string.
func (r *callReader) taggedArguments() *ordered.Object {
	arguments := ordered.NewObject()
	for r.match(r.key) {
		at := strings.IndexAny(r.rest, "<>")
		if at <= 0 {
			return nil
		}
		name := strings.TrimSpace(r.rest[:at])
		if r.rest = r.rest[at:]; !r.match(r.value) {
			return nil
		}
		// An end marker with no other after it is part of the value.
		value, ok := r.until(r.valueEnd, "("+r.key+")|("+r.end+")")
		if !ok || r.runsOn().language().Has(value) {
			return nil
		}
		arguments.Set(name, strings.TrimSuffix(strings.TrimPrefix(value, r.padding), r.padding))
	}
	return arguments
}

// runsOn matches a value that has lost its end marker, and so holds the start of another argument or call.
func (c *callFormat) runsOn() pattern {
	return ".*(" + c.key + `[^\s<>]{1,64}` + c.value + pattern(c.padding) + "|" + c.end + "~" + c.open + ").*"
}
