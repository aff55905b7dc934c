package schema

import (
	"encoding/json"
	"slices"

	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

type typeSet uint8

const (
	nullType typeSet = 1 << iota
	trueType
	falseType
	integerType
	// fractionType has the numbers that are not whole.
	fractionType
	stringType
	arrayType
	objectType

	numberType = integerType | fractionType
	anyType    = ^typeSet(0)
)

var typesByName = map[string]typeSet{
	"null": nullType, "boolean": trueType | falseType, "integer": integerType, "number": numberType,
	"string": stringType, "array": arrayType, "object": objectType,
}

// A span bounds a count.
type span struct{ least, most int }

var anyCount = span{0, grammar.Unbounded}

func (s span) within(other span) span {
	return span{max(s.least, other.least), min(s.most, other.most)}
}

// A node is one object of a schema, or one that was made up to say the same in simpler terms.
type node struct {
	id    int
	place string
	types typeSet
	// A value matches each of all, none of not, and one or more in each list of choices.
	all, not []*node
	choices  [][]*node
	// origin names the keyword that gave not.
	origin string
	// refusal names a keyword whose opposite this node stands for, but cannot enforce.
	refusal string

	// text is exact. format has only the usual spellings, so its opposite is not known.
	text, format *grammar.Language
	length       span

	numbers numberRules

	prefix    []*node
	items     *node
	itemCount span
	unique    bool

	// properties holds a *node for each name.
	properties       *ordered.Object
	patterns         []patternProperty
	additional, keys *node
	required         []string
	propertyCount    span

	opposite *node
}

type patternProperty struct {
	keys  *grammar.Language
	value *node
}

func (c *compilation) newNode(types typeSet) *node {
	const workPerNode = 48
	c.Spend(workPerNode)
	c.lastID++
	return &node{
		id: c.lastID, types: types, text: grammar.Anything, format: grammar.Anything, length: anyCount, itemCount: anyCount, propertyCount: anyCount,
	}
}

func (c *compilation) made(types typeSet, fill func(*node)) *node {
	n := c.newNode(types)
	fill(n)
	return n
}

// oppositeOf is a node that matches what another does not.
func (c *compilation) oppositeOf(other *node, place, origin string) *node {
	return c.made(anyType, func(n *node) { n.not, n.place, n.origin = []*node{other}, place, origin })
}

func (c *compilation) lacking(name string, types typeSet) *node {
	return c.made(types, func(n *node) { n.properties = ordered.NewObject(name, c.newNode(0)) })
}

// among matches just some values.
func (c *compilation) among(values []any, place string) *node {
	scalars, containers := c.newNode(0), []*node(nil)
	var words []string
	for _, value := range values {
		switch v := value.(type) {
		case nil:
			scalars.types |= nullType
		case bool:
			scalars.types |= map[bool]typeSet{true: trueType, false: falseType}[v]
		case string:
			scalars.types, words = scalars.types|stringType, append(words, v)
		case json.Number:
			scalars.types, scalars.numbers.listed = scalars.types|numberType, append(scalars.numbers.listed, c.number(v, place, "enum"))
		case []any:
			containers = append(containers, c.made(arrayType, func(n *node) {
				n.itemCount = span{len(v), len(v)}
				for _, item := range v {
					n.prefix = append(n.prefix, c.among([]any{item}, place))
				}
			}))
		case *ordered.Object:
			containers = append(containers, c.made(objectType, func(n *node) {
				n.properties, n.additional = ordered.NewObject(), c.newNode(0)
				for name, member := range v.All() {
					n.properties.Set(name, c.among([]any{member}, place))
					n.required = append(n.required, name)
				}
			}))
		}
	}
	if scalars.text = c.Words(words...); containers == nil {
		return scalars
	}
	return c.made(anyType, func(n *node) { n.choices = [][]*node{slices.Insert(containers, 0, scalars)} })
}
