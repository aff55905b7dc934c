package schema

import (
	"encoding/binary"
	"slices"

	"github.com/cleave/cleave/internal/text/grammar"
)

// A shape is the values that match some nodes at once.
type shape struct {
	nodes        []*node
	alternatives []*alternative
	// possible is false if there is no such value, or only endless ones.
	possible bool
}

type alternative struct {
	types  typeSet
	text   *grammar.Text
	number *grammar.Language
	array  array
	object object
}

type array struct {
	prefix []*shape
	items  *shape
	count  span
}

func (a *array) item(index int) *shape {
	if index < len(a.prefix) {
		return a.prefix[index]
	}
	return a.items
}

func (a *array) possible() bool {
	for i := range min(a.count.least, len(a.prefix)+1) {
		if !a.item(i).possible {
			return false
		}
	}
	return a.count.least <= a.count.most
}

func (c *compilation) shapeOf(nodes []*node) *shape {
	var key []byte
	for _, n := range slices.SortedFunc(slices.Values(nodes), func(a, b *node) int { return a.id - b.id }) {
		key = binary.AppendUvarint(key, uint64(n.id))
	}
	if c.Spend(4 + len(nodes)); c.shapes[string(key)] == nil {
		s := &shape{nodes: nodes}
		c.shapes[string(key)], c.unbuilt = s, append(c.unbuilt, s)
	}
	return c.shapes[string(key)]
}

func (c *compilation) merge(nodes []*node) *alternative {
	const workPerAlternative = 48
	c.Spend(workPerAlternative)
	a := &alternative{types: typesOf(nodes)}
	if at := slices.IndexFunc(nodes, func(n *node) bool { return n.refusal != "" }); at >= 0 && !c.clearlyEmpty(nodes, 1) {
		c.fail(nodes[at].place, nodes[at].origin, "it needs the opposite of %s, which is not supported", nodes[at].refusal)
	} else if at >= 0 {
		return &alternative{}
	}
	if a.types&stringType != 0 {
		if a.text = c.mergeText(nodes); a.text == nil {
			a.types &^= stringType
		}
	}
	if a.types&numberType != 0 {
		if a.number = c.numberLanguage(c.mergeNumbers(nodes), a.types&numberType); a.number.Empty() {
			a.types &^= numberType
		}
	}
	if a.types&arrayType != 0 {
		a.array = c.mergeArrays(nodes)
	}
	if a.types&objectType != 0 {
		a.object = c.mergeObjects(nodes)
	}
	return a
}

func (c *compilation) mergeText(nodes []*node) *grammar.Text {
	language, length := grammar.Anything, anyCount
	for _, n := range nodes {
		language, length = c.Both(c.Both(language, n.text), n.format), length.within(n.length)
	}
	if c.syntax.Forbidden != nil {
		if c.narrowed[language] == nil {
			c.narrowed[language] = c.Without(language, c.syntax.Forbidden)
		}
		language = c.narrowed[language]
	}
	return c.Text(language, length.least, length.most)
}

func (c *compilation) mergeArrays(nodes []*node) array {
	a, longest := array{count: anyCount}, 0
	for _, n := range nodes {
		a.count, longest = a.count.within(n.itemCount), max(longest, len(n.prefix))
	}
	for i := 0; i <= longest; i++ {
		var item []*node
		for _, n := range nodes {
			if n.unique && a.count.most > 1 {
				c.fail(n.place, "uniqueItems", "it is not supported")
			} else if i < len(n.prefix) {
				item = append(item, n.prefix[i])
			} else if n.items != nil {
				item = append(item, n.items)
			}
		}
		if a.items = c.shapeOf(item); i < longest {
			a.prefix = append(a.prefix, a.items)
		}
	}
	return a
}

// possibleTypes are those of which there is a value, as far as is known.
func (a *alternative) possibleTypes() typeSet {
	types := a.types
	if types&arrayType != 0 && !a.array.possible() {
		types &^= arrayType
	}
	if types&objectType != 0 && !a.object.possible() {
		types &^= objectType
	}
	return types
}

// findPossible goes from the last shape to the first, as most refer only to later ones.
func (c *compilation) findPossible() {
	for changed := true; changed && c.going(len(c.built)); {
		changed = false
		for _, s := range slices.Backward(c.built) {
			for i := 0; i < len(s.alternatives) && !s.possible; i++ {
				a := s.alternatives[i]
				c.Spend(1 + len(a.object.members) + len(a.array.prefix))
				s.possible = a.possibleTypes() != 0
				changed = changed || s.possible
			}
		}
	}
}
