package graph

import (
	"maps"
	"slices"
)

// Given is the hidden features from which the token in hand was chosen: those that the head of the model,
// or of its guesser, read at the token before.
type Given struct{}

// Join lays its two inputs side by side.
type Join struct{}

func (Given) declare(*Node) Declaration { return Declaration{Rule: Excerpt, Positional: true} }
func (Join) declare(*Node) Declaration  { return Declaration{Rule: Excerpt} }

// Given is for a guesser.
func (b *Builder) Given(hidden *Axis) *Node { return b.add(Given{}, hidden) }

// Join returns the features of x and then those of y.
func (b *Builder) Join(x, y *Node) *Node {
	if x.Axis != y.Axis {
		b.failf("%q joins the axes %s and %s", b.scope, x.Axis.Name, y.Axis.Name)
	}
	return b.add(Join{}, b.Axis("joined", 2*x.Axis.Width()), x, y)
}

// SetGuesser has build add Graph.Guesser's operations to a new graph, and return its logits. The model has
// skipped the tensors that begin with the prefix. The guesser takes over what has been said of names.
func (b *Builder) SetGuesser(prefix string, build func(*Builder) *Node) {
	g := NewBuilder()
	g.graph.Context, g.graph.Prefix, g.graph.OtherPrefixes = b.graph.Context, b.graph.Prefix, maps.Clone(b.graph.OtherPrefixes)
	g.graph.Skipped = slices.DeleteFunc(slices.Clone(b.graph.Skipped), func(skipped string) bool { return skipped == prefix })
	g.Ignore("") // all the model's tensors
	guesser, err := g.Finish(build(g))
	if b.graph.Guesser = guesser; err != nil {
		b.failf("%w", err)
	}
}
