package schema

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

// unenforced keywords change what is valid. Any other that cleave does not know changes nothing, as the standard says.
var unenforced = []string{
	"contains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy",
}

// A reader reads one object of the document.
type reader struct {
	*compilation
	*node
	object *ordered.Object
}

func (c *compilation) read(value any, place string) *node {
	const longestPlace = 200
	object, isObject := value.(*ordered.Object)
	if known := c.nodes[object]; known != nil {
		return known
	}
	n := c.newNode(anyType)
	n.place = place[max(len(place)-longestPlace, 0):]
	switch {
	case value == false:
		n.types = 0
	case value == true || !c.going(0):
	case !isObject:
		c.fail(place, "the schema", "want an object, true or false")
	default:
		c.nodes[object], c.inOrder = n, append(c.inOrder, n)
		r := reader{c, n, object}
		for _, keyword := range unenforced {
			if object.Has(keyword) {
				r.refuse(keyword, "it is not supported")
			}
		}
		r.readTypes()
		r.readText()
		r.readNumbers()
		r.readArrays()
		r.readObjects()
		r.readCombinations()
		r.readDependencies()
	}
	return n
}

func (r reader) refuse(keyword, format string, args ...any) {
	r.fail(r.place, keyword, format, args...)
}

// keyword returns a member, and whether it is there with the right type.
func keyword[T any](r reader, name, want string) (T, bool) {
	value, ok := r.object.Get(name).(T)
	if !ok && r.object.Get(name) != nil {
		r.refuse(name, "want %s", want)
	}
	return value, ok
}

// schema returns nil if the keyword is missing.
func (r reader) schema(name string) *node {
	if r.object.Get(name) == nil {
		return nil
	}
	return r.read(r.object.Get(name), r.place+"/"+name)
}

func (r reader) schemas(name string) (nodes []*node, ok bool) {
	values, ok := keyword[[]any](r, name, "a list of schemas")
	for i, value := range values {
		nodes = append(nodes, r.read(value, fmt.Sprint(r.place, "/", name, "/", i)))
	}
	return nodes, ok
}

func (r reader) names(name string, values []any) (names []string) {
	for _, value := range values {
		text, ok := value.(string)
		if names = append(names, text); !ok {
			r.refuse(name, "want a list of strings")
		}
	}
	return names
}

func (r reader) count(least, most string) span {
	bounds := [2]int{anyCount.least, anyCount.most}
	for i, name := range []string{least, most} {
		if text, ok := keyword[json.Number](r, name, "a whole number"); ok {
			value, err := text.Float64()
			if bounds[i] = int(min(value, grammar.Unbounded)); err != nil || value < 0 || value != math.Trunc(value) {
				r.refuse(name, "want a whole number, 0 or more")
				return anyCount
			}
		}
	}
	return span{bounds[0], bounds[1]}
}

func (r reader) readTypes() {
	if given := r.object.Get("type"); given != nil {
		list, isList := given.([]any)
		if r.types = 0; !isList {
			list = []any{given}
		}
		for _, name := range r.names("type", list) {
			if r.types |= typesByName[name]; typesByName[name] == 0 {
				r.refuse("type", "there is no type %.40q", name)
			}
		}
	}
	if values, ok := keyword[[]any](r, "enum", "a list"); ok {
		r.all = append(r.all, r.among(values, r.place))
	}
	if r.object.Has("const") {
		r.all = append(r.all, r.among([]any{r.object.Get("const")}, r.place))
	}
}

func (r reader) pattern(keyword, source string) *grammar.Language {
	if r.knownPatterns[source] == nil {
		l, err := r.Pattern(source)
		if err != nil {
			r.refuse(keyword, "%v", err)
			return grammar.Anything
		}
		r.knownPatterns[source] = l
	}
	return r.knownPatterns[source]
}

func (r reader) readText() {
	r.length = r.count("minLength", "maxLength")
	if source, ok := keyword[string](r, "pattern", "a string"); ok {
		r.text = r.pattern("pattern", source)
	}
	name, _ := keyword[string](r, "format", "a string")
	if format, ok := formats[name]; ok {
		r.format, r.length = format.language(), r.length.within(span{0, format.longest})
	} else if slices.Contains(unenforcedFormats, name) {
		r.refuse("format", "%q is not supported", name)
	}
}

func (r reader) readArrays() {
	r.itemCount = r.count("minItems", "maxItems")
	r.unique, _ = keyword[bool](r, "uniqueItems", "true or false")
	prefix, rest := "prefixItems", "items"
	if _, isList := r.object.Get("items").([]any); isList { // as drafts before 2020 have it
		prefix, rest = "items", "additionalItems"
	}
	r.prefix, _ = r.schemas(prefix)
	r.items = r.schema(rest)
}

func (r reader) readObjects() {
	r.propertyCount = r.count("minProperties", "maxProperties")
	if properties, ok := keyword[*ordered.Object](r, "properties", "an object"); ok {
		r.properties = ordered.NewObject()
		for name, value := range properties.All() {
			r.properties.Set(name, r.read(value, r.place+"/properties/"+name))
		}
	}
	patterns, _ := keyword[*ordered.Object](r, "patternProperties", "an object")
	for source, value := range patterns.All() {
		r.patterns = append(r.patterns, patternProperty{r.pattern("patternProperties", source), r.read(value, r.place+"/patternProperties/"+source)})
	}
	r.additional, r.keys = r.schema("additionalProperties"), r.schema("propertyNames")
	required, _ := keyword[[]any](r, "required", "a list of strings")
	r.required = r.names("required", required)
}

func (r reader) readCombinations() {
	if reference, ok := keyword[string](r, "$ref", "a string"); ok {
		if target := r.resolve(r.object, reference); target != nil {
			r.all = append(r.all, r.read(target, reference))
		} else {
			r.refuse("$ref", "%.200q is not in this schema", reference)
		}
	}
	all, _ := r.schemas("allOf")
	r.all = append(r.all, all...)
	if choices, ok := r.schemas("anyOf"); ok {
		r.choices = append(r.choices, choices)
	}
	if choices, ok := r.schemas("oneOf"); ok && r.going(len(choices)*len(choices)) {
		alone := make([]*node, len(choices))
		for i, choice := range choices {
			alone[i] = r.made(anyType, func(n *node) {
				n.all, n.not, n.place, n.origin = []*node{choice}, slices.Concat(choices[:i], choices[i+1:]), r.place, "oneOf"
			})
		}
		r.choices = append(r.choices, alone)
	}
	if other := r.schema("not"); other != nil {
		r.all = append(r.all, r.oppositeOf(other, r.place, "not"))
	}
	if test := r.schema("if"); test != nil {
		branch := func(condition *node, name string) *node {
			return r.made(anyType, func(n *node) {
				n.all = slices.DeleteFunc([]*node{condition, r.schema(name)}, func(n *node) bool { return n == nil })
			})
		}
		r.choices = append(r.choices, []*node{branch(test, "then"), branch(r.oppositeOf(test, r.place, "if"), "else")})
	}
}

func (r reader) readDependencies() {
	for _, kind := range []string{"dependencies", "dependentRequired", "dependentSchemas"} {
		dependencies, _ := keyword[*ordered.Object](r, kind, "an object")
		for name, value := range dependencies.All() {
			present := r.made(objectType, func(n *node) { n.required = []string{name} })
			if others, isList := value.([]any); isList {
				present.required = append(present.required, r.names(kind, others)...)
			} else {
				present.all = []*node{r.read(value, r.place+"/"+kind+"/"+name)}
			}
			r.choices = append(r.choices, []*node{r.lacking(name, anyType), present})
		}
	}
}
