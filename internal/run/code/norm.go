package code

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

func init() { lowers((*lowerer).norm) }

// A Normalize is a LayerNorm or an RMSNorm of each Unit features of X.
type Normalize struct {
	Y, X         Value
	Weight, Bias Vector
	Unit         int
	Centered     bool
	Eps          float32
	// Totals, if set, are the Moments of longer rows, of WholeWidth features, of which X is a part.
	Totals     Value
	WholeWidth int
}

// Kind is Norms.
func (Normalize) Kind() Kind { return Norms }

func (n Normalize) String() string {
	return call(n.Y, "normalize", n.X, n.Totals, when(n.Unit != n.X.Width, "by %d", n.Unit))
}

// A Moments sets the two columns of Y to the sum and the sum of squares of X.
type Moments struct{ Y, X Value }

// Kind is Norms.
func (Moments) Kind() Kind { return Norms }

func (m Moments) String() string { return call(m.Y, "moments", m.X) }

func (c *lowerer) norm(action *autotp.Action, op graph.Norm) {
	x, axis, vectors := c.input(action, 0), action.Node.Axis, c.vectors(action)
	n := Normalize{
		Y: c.result(action), X: x, Weight: vectors[op.Weight], Bias: vectors[op.Bias],
		Unit: x.Width, Centered: op.Centered, Eps: float32(op.Eps), WholeWidth: axis.Width(),
	}
	if op.PerUnit {
		n.Unit = axis.Unit
	}
	if action.SharesMoments() {
		n.Totals = c.take(2, Buffer{Stride: 2})
		c.emit(Moments{n.Totals, x.last(c.plan.Owned(axis, c.rank).Len())})
		c.allReduce(n.Totals)
	}
	c.emit(n)
}
