package schema

import (
	"slices"

	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

// An expansion is a set of nodes on its way to one without open choices.
type expansion struct {
	nodes   []*node
	types   typeSet
	choices [][]*node
	// exclusions have yet to be ruled out.
	exclusions []exclusion
}

type exclusion struct{ of, by *node }

func (c *compilation) add(e *expansion, n *node) {
	if e.types == 0 || !c.going(1+len(e.nodes)/8) || slices.Contains(e.nodes, n) {
		return
	}
	e.nodes, e.types, e.choices = append(e.nodes, n), e.types&n.types, append(e.choices, n.choices...)
	for _, other := range n.not {
		e.exclusions = append(e.exclusions, exclusion{other, n})
	}
	c.Spend(len(n.not))
	for _, part := range n.all {
		c.add(e, part)
	}
}

// expand yields sets of nodes whose own keywords are all that is left to check. Together they match what the given
// ones do. With loosely, they may match more.
func (c *compilation) expand(nodes []*node, loosely bool, yield func([]*node)) {
	e := expansion{types: anyType}
	for _, n := range nodes {
		c.add(&e, n)
	}
	c.choose(e, loosely, yield)
}

func (c *compilation) choose(e expansion, loosely bool, yield func([]*node)) {
	for len(e.choices) == 0 && len(e.exclusions) > 0 && e.types != 0 && !loosely && c.going(1) {
		x := e.exclusions[0]
		if e.exclusions = e.exclusions[1:]; !c.excludes(e.nodes, x.of) {
			c.add(&e, c.negate(x))
		}
	}
	switch {
	case e.types == 0 || !c.going(8):
	case len(e.choices) == 0:
		yield(e.nodes)
	case !loosely && len(e.choices) > 1 && c.clearlyEmpty(e.nodes, 1):
	default:
		for _, choice := range e.choices[0] {
			c.Spend(len(e.nodes) + len(e.choices))
			branch := expansion{slices.Clip(e.nodes), e.types, slices.Clip(e.choices[1:]), slices.Clip(e.exclusions)}
			c.add(&branch, choice)
			c.choose(branch, loosely, yield)
		}
	}
}

// excludes reports whether it is plain to see that no value matches both some nodes and another. That spares
// negating the branches of most oneOf.
func (c *compilation) excludes(nodes []*node, other *node) bool {
	const depth = 3
	e, overlaps := expansion{nodes: slices.Clip(nodes), types: typesOf(nodes)}, false
	c.add(&e, other)
	c.choose(e, true, func(both []*node) { overlaps = overlaps || !c.clearlyEmpty(both, depth) })
	return !overlaps
}

func typesOf(nodes []*node) typeSet {
	types := anyType
	for _, n := range nodes {
		types &= n.types
	}
	return types
}

// clearlyEmpty reports whether the nodes' own keywords contradict each other, looking so many levels down.
func (c *compilation) clearlyEmpty(nodes []*node, depth int) bool {
	types := typesOf(nodes)
	if types&(nullType|trueType|falseType) != 0 || !c.going(len(nodes)) {
		return false
	}
	text, length, itemCount := grammar.Anything, anyCount, anyCount
	for _, n := range nodes {
		if length, itemCount = length.within(n.length), itemCount.within(n.itemCount); types&stringType != 0 {
			text = c.Both(text, n.text)
		}
	}
	if types&stringType != 0 && !text.Empty() && length.least <= length.most || types&arrayType != 0 && itemCount.least <= itemCount.most {
		return false
	}
	if rules := c.mergeNumbers(nodes); types&numberType != 0 && (rules.listed == nil || c.spellings(rules, types) != nil) {
		return false
	}
	for i := 0; i < len(nodes) && types&objectType != 0 && depth > 0; i++ {
		for _, name := range nodes[i].required {
			possible := false
			c.expand(c.property(nodes, name), true, func(value []*node) { possible = possible || !c.clearlyEmpty(value, depth-1) })
			if !possible {
				return true
			}
		}
	}
	return types&objectType == 0
}

// negate returns the ways in which a value can fail a node, as choices.
func (c *compilation) negate(x exclusion) *node {
	n := x.of
	if n.opposite != nil {
		return n.opposite
	}
	opposite := func(other *node) *node { return c.oppositeOf(other, x.by.place, x.by.origin) }
	ways := append([]*node{c.newNode(^n.types)}, n.not...)
	way := func(types typeSet, fill func(*node)) { ways = append(ways, c.made(types&n.types, fill)) }
	for _, part := range n.all {
		ways = append(ways, opposite(part))
	}
	for _, choices := range n.choices {
		way(anyType, func(w *node) { w.not, w.place, w.origin = choices, x.by.place, x.by.origin })
	}
	if n.text != grammar.Anything {
		way(stringType, func(w *node) { w.text = c.Without(grammar.Anything, n.text) })
	}
	for _, b := range n.numbers.bounds {
		way(numberType, func(w *node) { w.numbers.bounds = []bound{{b.decimal, -b.side, !b.exclusive}} })
	}
	for _, outside := range n.length.opposites() {
		way(stringType, func(w *node) { w.length = outside })
	}
	for _, outside := range n.itemCount.opposites() {
		way(arrayType, func(w *node) { w.itemCount = outside })
	}
	for _, outside := range n.propertyCount.opposites() {
		way(objectType, func(w *node) { w.propertyCount = outside })
	}
	for _, name := range n.required {
		ways = append(ways, c.lacking(name, objectType&n.types))
	}
	for name, value := range n.properties.All() {
		way(objectType, func(w *node) {
			w.required, w.properties = []string{name}, ordered.NewObject(name, opposite(value.(*node)))
		})
	}
	for _, rest := range []struct {
		used     bool
		types    typeSet
		keywords string
	}{
		{n.format != grammar.Anything, stringType, "format"},
		{n.numbers.listed != nil || n.numbers.multiples != nil, numberType, "multipleOf or a listed number"},
		{n.prefix != nil || n.items != nil || n.unique, arrayType, "items, prefixItems or uniqueItems"},
		{n.patterns != nil || n.additional != nil || n.keys != nil, objectType, "additionalProperties, patternProperties or propertyNames"},
	} {
		if rest.used {
			way(rest.types, func(w *node) { w.refusal, w.place, w.origin = rest.keywords, x.by.place, x.by.origin })
		}
	}
	n.opposite = c.made(anyType, func(w *node) { w.choices = [][]*node{ways} })
	return n.opposite
}

func (s span) opposites() (spans []span) {
	if s.least > 0 {
		spans = append(spans, span{0, s.least - 1})
	}
	if s.most < grammar.Unbounded {
		spans = append(spans, span{s.most + 1, grammar.Unbounded})
	}
	return spans
}
