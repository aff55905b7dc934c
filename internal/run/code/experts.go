package code

import (
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

func init() { lowers((*lowerer).mixture) }

// A Route gives each token its likeliest experts, and so sorts the rows of the buffers that
// have Picks into a run for each expert.
type Route struct {
	Logits Value
	// Router is without its vectors, which are Bias and Scales.
	Router       cpukernels.Router
	Bias, Scales Vector
}

// Kind is Other.
func (Route) Kind() Kind { return Other }

func (r Route) String() string { return fmt.Sprintf("route %d of %v", r.Router.Picks, r.Logits) }

// A Combine sets each token's row of Y to the sum of its rows of X, weighted as the latest Route
// says and added in the order of the experts. It passes over the rows of other Experts.
type Combine struct {
	Y, X    Value
	Experts autotp.Range
}

// Kind is Other.
func (Combine) Kind() Kind { return Other }

func (c Combine) String() string {
	return call(c.Y, "combine", c.X, fmt.Sprintf("experts %d:%d", c.Experts.From, c.Experts.To))
}

func (c *lowerer) mixture(action *autotp.Action, op graph.Experts) {
	held := c.plan.Experts(action, c.rank)
	if held.Len() == 0 {
		c.emit(Clear{c.result(action)})
		return
	}
	var widening, narrowing [][]int
	for _, matrices := range c.experts[action] {
		widening, narrowing = append(widening, matrices[:len(matrices)-1]), append(narrowing, matrices[len(matrices)-1:])
	}
	router, inner := c.input(action, 1), c.plan.Features(op.Inner, c.rank).Len()
	c.share(router)
	how, vectors := op.Routing, c.vectors(action)
	c.emit(Route{router, cpukernels.Router{
		Picks: op.TopK, Renormalize: op.Renormalize, Sigmoid: how.Sigmoid, Groups: how.Groups, TopGroups: how.TopGroups, Scale: float32(how.Scale),
	}, vectors[how.Bias], vectors[how.Scales]})
	wide := c.multiply(c.input(action, 0), op.TopK, held.From, widening...)
	hidden := c.take(inner, padded(inner, op.TopK))
	activate := Activate{Y: hidden, X: wide[0].Columns(0, inner), Fn: activations[op.Fn], Limit: float32(op.Limit)}
	if op.List[0].Gate != "" {
		activate.Times = wide[len(wide)-1].last(inner)
	}
	c.emit(activate)
	if action.GathersInner() {
		hidden = c.allGather(hidden, op.Inner, false)
	}
	narrow := c.multiply(hidden, op.TopK, held.From, narrowing...)
	c.emit(Combine{c.result(action), narrow[0], held})
}
