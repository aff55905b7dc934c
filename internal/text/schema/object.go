package schema

import (
	"slices"

	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

// An object has its members in the schema's order, and then any others.
type object struct {
	members []member
	others  []others
	count   span
	// onlyListed marks one that lists properties and says nothing of others.
	onlyListed bool
}

type member struct {
	name     string
	value    *shape
	required bool
}

type others struct {
	// bareKeys are those that need no quotes, in a syntax that has such.
	keys, bareKeys *grammar.Text
	value          *shape
}

// property returns the nodes that the value under a name has to match.
func (c *compilation) property(nodes []*node, name string) (value []*node) {
	for _, n := range nodes {
		before := len(value)
		if listed := ordered.Member[*node](n.properties, name); listed != nil {
			value = append(value, listed)
		}
		c.Spend(1 + len(n.patterns)*len(name))
		for _, p := range n.patterns {
			if p.keys.Has(name) {
				value = append(value, p.value)
			}
		}
		if len(value) == before && n.additional != nil {
			value = append(value, n.additional)
		}
	}
	return value
}

func (c *compilation) mergeObjects(nodes []*node) object {
	o, required := object{count: anyCount}, ordered.NewObject()
	var keyRules []*node
	listed, open := false, false
	for _, n := range nodes {
		for name := range n.properties.All() {
			required.Set(name, false)
		}
		if n.keys != nil {
			keyRules = append(keyRules, n.keys)
		}
		o.count, listed, open = o.count.within(n.propertyCount), listed || n.properties != nil, open || n.additional != nil || n.patterns != nil
	}
	for _, n := range nodes {
		for _, name := range n.required {
			required.Set(name, true)
		}
	}
	o.onlyListed = listed && !open && o.count.least == 0
	var keys []*grammar.Text
	c.expand(keyRules, false, func(rules []*node) {
		if a := c.merge(append(slices.Clip(rules), c.newNode(stringType))); a.text != nil {
			keys = append(keys, a.text)
		}
	})
	var names []string
	for name, isRequired := range required.All() {
		value := c.property(nodes, name)
		if !slices.ContainsFunc(keys, func(t *grammar.Text) bool { return t.Has(name) }) {
			value = []*node{c.newNode(0)}
		}
		names, o.members = append(names, name), append(o.members, member{name, c.shapeOf(value), isRequired.(bool)})
	}
	for _, t := range keys {
		o.others = append(o.others, c.otherProperties(nodes, t, names)...)
	}
	// Two unlisted keys could be the same, so a grammar can count on only one.
	if len(o.others) > 0 && o.count.least > len(o.members)+1 {
		at := slices.IndexFunc(nodes, func(n *node) bool { return n.propertyCount.least == o.count.least })
		c.fail(nodes[at].place, "minProperties", "more than one beyond the listed properties is not supported")
	}
	return o
}

// otherProperties divides the keys that are not listed by the patterns that they match.
func (c *compilation) otherProperties(nodes []*node, keys *grammar.Text, listed []string) (all []others) {
	type part struct {
		keys    *grammar.Language
		value   []*node
		matched bool
	}
	parts := []part{{keys: keys.Language}}
	for _, n := range nodes {
		for _, p := range n.patterns {
			var finer []part
			for _, old := range parts {
				finer = append(finer, part{c.Both(old.keys, p.keys), append(slices.Clip(old.value), p.value), true}, part{c.Without(old.keys, p.keys), old.value, old.matched})
			}
			parts = slices.DeleteFunc(finer, func(p part) bool { return p.keys.Empty() })
		}
		for i, p := range parts {
			if parts[i].matched = false; !p.matched && n.additional != nil {
				parts[i].value = append(slices.Clip(p.value), n.additional)
			}
		}
	}
	for _, p := range parts {
		if typesOf(p.value) == 0 {
			continue
		}
		if text := c.Text(c.Without(p.keys, c.Words(listed...)), keys.Least, keys.Most); text != nil {
			o := others{keys: text, value: c.shapeOf(p.value)}
			if c.syntax.Reserved != "" {
				o.bareKeys = c.Text(c.Both(text.Language, bareKey()), keys.Least, keys.Most)
			}
			all = append(all, o)
		}
	}
	return all
}

// An outlook counts the members from some place on that must come, and that can. Others count as one.
type outlook struct {
	must, can int
	stuck     bool
}

func (o *object) outlooks() []outlook {
	all := make([]outlook, len(o.members)+1)
	if slices.ContainsFunc(o.others, func(p others) bool { return p.value.possible }) {
		all[len(o.members)].can = 1
	}
	for i, m := range slices.Backward(o.members) {
		if all[i] = all[i+1]; m.value.possible {
			all[i].can++
		}
		if m.required {
			all[i].must, all[i].stuck = all[i].must+1, all[i].stuck || !m.value.possible
		}
	}
	return all
}

// fits reports whether an object that has so many members can be finished.
func (o *object) fits(ahead outlook, count int) bool {
	return !ahead.stuck && max(count+ahead.must, o.count.least) <= min(count+ahead.can, o.count.most)
}

func (o *object) possible() bool { return o.fits(o.outlooks()[0], 0) }
