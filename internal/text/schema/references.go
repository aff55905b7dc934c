package schema

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/cleave/cleave/internal/text/ordered"
)

type document struct {
	// bases has the address against which each object's references are read.
	bases map[*ordered.Object]*url.URL
	// named has the root, and the objects with an id or an anchor, by their addresses.
	named map[string]any
	nodes map[*ordered.Object]*node
	// inOrder has the same nodes.
	inOrder []*node
}

func (c *compilation) indexRoot(root any) {
	base := &url.URL{Scheme: "schema", Path: "/"}
	c.document = document{bases: map[*ordered.Object]*url.URL{}, named: map[string]any{base.String(): root}, nodes: map[*ordered.Object]*node{}}
	c.index(root, base)
}

func (c *compilation) index(value any, base *url.URL) {
	const longestAddress = 2048
	if items, ok := value.([]any); ok {
		for _, item := range items {
			c.index(item, base)
		}
	}
	object, ok := value.(*ordered.Object)
	if !ok || !c.going(1) {
		return
	}
	name := func(address string) *url.URL {
		whole, err := base.Parse(address)
		if err != nil || len(whole.String()) > longestAddress || !c.going(len(whole.String())/2) {
			return base
		} else if c.named[whole.String()] == nil {
			c.named[whole.String()] = object
		}
		return whole
	}
	if id := cmp.Or(ordered.Member[string](object, "$id"), ordered.Member[string](object, "id")); id != "" {
		base = withoutFragment(name(id))
	}
	if anchor := ordered.Member[string](object, "$anchor"); anchor != "" {
		name("#" + anchor)
	}
	c.bases[object] = base
	for _, member := range object.All() {
		c.index(member, base)
	}
}

func withoutFragment(address *url.URL) *url.URL {
	bare := *address
	bare.Fragment, bare.RawFragment = "", ""
	return &bare
}

// resolve returns what a reference in an object points at, or nil. Nothing is ever fetched.
func (d *document) resolve(from *ordered.Object, reference string) any {
	address, err := d.bases[from].Parse(reference)
	if err != nil {
		return nil
	}
	if !strings.HasPrefix(address.Fragment, "/") {
		if _, fragment, _ := strings.Cut(reference, "#"); fragment == "" {
			address = withoutFragment(address)
		}
		return d.named[address.String()]
	}
	// Generators often write an id into each part, and still mean the root.
	if found := Follow(d.named[withoutFragment(address).String()], address.Fragment); found != nil || reference[0] != '#' {
		return found
	}
	return Follow(d.named["schema:///"], address.Fragment)
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// Follow returns the part of a value that a JSON pointer names, or nil.
func Follow(value any, pointer string) any {
	for _, step := range strings.Split(pointer, "/")[1:] {
		items, _ := value.([]any)
		object, _ := value.(*ordered.Object)
		value = object.Get(pointerEscapes.Replace(step))
		if at, err := strconv.Atoi(step); err == nil && at >= 0 && at < len(items) {
			value = items[at]
		}
	}
	return value
}

// refuseLoops finds a schema that is part of its own definition with no property or item in between.
func (c *compilation) refuseLoops() {
	const open, closed = 1, 2
	marks := map[*node]int{}
	var visit func(n *node)
	visit = func(n *node) {
		if marks[n] == open {
			c.fail(n.place, "$ref", "it refers to itself without end")
		}
		if marks[n] != 0 {
			return
		}
		marks[n] = open
		for _, groups := range [][][]*node{{n.all, n.not}, n.choices} {
			for _, group := range groups {
				for _, part := range group {
					visit(part)
				}
			}
		}
		marks[n] = closed
	}
	for _, n := range c.inOrder {
		visit(n)
	}
}
