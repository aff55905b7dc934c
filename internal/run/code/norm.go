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
	n := Normalize{Y: c.result(action), X: x, Unit: x.Width, Centered: op.Centered, Eps: float32(op.Eps), WholeWidth: axis.Width()}
	switch {
	case op.Groups > 1:
		c.normalizeGroups(action, n, op.Groups, vectors[op.Weight])
		return
	case op.PerUnit:
		n.Unit = axis.Unit
	case action.SharesMoments():
		n.Totals = c.take(2, Buffer{Stride: 2})
		c.emit(Moments{n.Totals, x.last(c.plan.Owned(axis, c.rank).Len())})
		c.allReduce(n.Totals)
	}
	n.Weight, n.Bias = vectors[op.Weight], vectors[op.Bias]
	c.emit(n)
}

// normalizeGroups applies the weight apart, as the groups do not share it.
func (c *lowerer) normalizeGroups(action *autotp.Action, n Normalize, groups int, weight Vector) {
	y := n.Y
	if n.WholeWidth /= groups; weight != 0 {
		n.Y = c.take(y.Width, padded(y.Width, 0))
	}
	if n.Unit = n.WholeWidth; action.SharesMoments() {
		c.normalizeSplitGroups(action, n, groups)
	} else {
		c.emit(n)
	}
	if weight != 0 {
		c.emit(Amplify{Y: y, X: n.Y, Factors: weight})
	}
}

// normalizeSplitGroups sums the moments of all groups in one collective.
func (c *lowerer) normalizeSplitGroups(action *autotp.Action, all Normalize, groups int) {
	held, owned := c.plan.Held(action, c.rank), c.plan.Owned(action.Node.Axis, c.rank)
	within := func(v Value, features autotp.Range, group int) Value {
		from := max(features.From, group*all.Unit)
		return v.Columns(from-held.From, max(min(features.To, (group+1)*all.Unit)-from, 0))
	}
	totals := c.take(2*groups, Buffer{Stride: 2 * groups})
	c.emit(Clear{totals})
	var norms []Instruction
	for group := range groups {
		n := all
		n.Y, n.X, n.Totals = within(all.Y, held, group), within(all.X, held, group), totals.Columns(2*group, 2)
		if n.Unit = n.X.Width; n.Unit > 0 {
			c.emit(Moments{n.Totals, within(all.X, owned, group)})
			norms = append(norms, n)
		}
	}
	c.allReduce(totals)
	c.emit(norms...)
}
