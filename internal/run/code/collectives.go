package code

import "github.com/cleave/cleave/models/graph"

// An AllReduce replaces X by its sum over the ranks.
type AllReduce struct{ X Value }

// Kind is Collectives.
func (AllReduce) Kind() Kind { return Collectives }

func (a AllReduce) String() string { return call(a.X, "all-reduce", a.X) }

func (c *lowerer) allReduce(x Value) {
	c.share(x)
	c.emit(AllReduce{x})
}

// An AllGather joins the ranks' columns X, which have the given Widths, in rows without gaps.
type AllGather struct {
	Y, X   Value
	Widths []int
	// ToLeader marks the logits, which only rank 0 needs. They have a buffer to themselves.
	ToLeader bool
}

// Kind is Collectives.
func (AllGather) Kind() Kind { return Collectives }

func (a AllGather) String() string { return call(a.Y, "all-gather", a.X) }

func (c *lowerer) allGather(x Value, axis *graph.Axis, toLeader bool) Value {
	widths := make([]int, c.plan.Ranks)
	for rank := range widths {
		widths[rank] = c.plan.Owned(axis, rank).Len()
	}
	like, take := Buffer{Stride: axis.Width(), Picks: c.buffer(x).Picks, InBody: c.inBody}, c.take
	if toLeader {
		take = c.newBuffer
	}
	y := take(axis.Width(), like)
	c.share(x, y)
	c.emit(AllGather{y, x.last(widths[c.rank]), widths, toLeader}) // without the KV heads that an earlier rank has too
	return y
}
