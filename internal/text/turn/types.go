package turn

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/text/ordered"
	"github.com/cleave/cleave/internal/text/schema"
)

// typed gives each argument the type that the tool declares, where its text can be read as that. With allText, the
// model had no way to tell a string from anything else.
func (t *Tool) typed(arguments *ordered.Object, allText bool) *ordered.Object {
	for name, value := range arguments.All() {
		text, isText := value.(string)
		if t.enforced != nil {
			if other, ok := otherReading(text); ok && allText && t.enforced.AdmitsProperty(name, other) {
				arguments.Set(name, other)
			}
			continue
		}
		switch types := t.declared(name); {
		case isText && (allText || len(types) > 0 && !types["string"]):
			if other, ok := otherReading(text); ok && (len(types) == 0 || types[typeOf(other)]) {
				arguments.Set(name, other)
			}
		case types["string"] && !types[typeOf(value)] && (typeOf(value) == "integer" || typeOf(value) == "number"):
			arguments.Set(name, string(value.(json.Number)))
		}
	}
	return arguments
}

// otherReading is the value, other than a string, that a text spells.
func otherReading(text string) (any, bool) {
	s := scanner{rest: strings.TrimSpace(text)}
	value, ok := s.literal(0)
	return value, ok && s.rest == "" && typeOf(value) != "string"
}

// declared returns the names of the types that a parameter may have. It is empty if the schema does not say.
func (t *Tool) declared(name string) map[string]bool {
	types := map[string]bool{}
	t.visit(t.Parameters, func(object *ordered.Object) {
		property := cmp.Or(
			ordered.Member[*ordered.Object](ordered.Member[*ordered.Object](object, "properties"), name),
			ordered.Member[*ordered.Object](object, "additionalProperties"),
		)
		t.visit(property, func(part *ordered.Object) { noteTypes(part, types) })
	})
	return types
}

// visit sees a schema and all that it refers to or combines. It asks nothing of the schema, which is not enforced.
func (t *Tool) visit(start any, see func(*ordered.Object)) {
	seen := map[*ordered.Object]bool{}
	for todo := []any{start}; len(todo) > 0; todo = todo[1:] {
		object, ok := todo[0].(*ordered.Object)
		if !ok || seen[object] {
			continue
		}
		seen[object] = true
		see(object)
		if pointer, local := strings.CutPrefix(ordered.Member[string](object, "$ref"), "#"); local {
			todo = append(todo, schema.Follow(t.Parameters, pointer))
		}
		for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
			todo = append(todo, ordered.Member[[]any](object, keyword)...)
		}
	}
}

func noteTypes(property *ordered.Object, types map[string]bool) {
	for _, name := range append(slices.Clip(ordered.Member[[]any](property, "type")), property.Get("type")) {
		if text, ok := name.(string); ok {
			types[strings.ToLower(text)] = true
		}
	}
	for _, value := range ordered.Member[[]any](property, "enum") {
		types[typeOf(value)] = true
	}
	if property.Has("const") {
		types[typeOf(property.Get("const"))] = true
	}
	if types["number"] {
		types["integer"] = true
	}
}

func typeOf(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case json.Number:
		if f, err := v.Float64(); err == nil && f == math.Trunc(f) {
			return "integer"
		}
		return "number"
	}
	return "object"
}
