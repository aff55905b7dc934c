package code

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

func init() {
	lowers((*lowerer).activate)
	lowers((*lowerer).add)
	lowers(func(c *lowerer, action *autotp.Action, op graph.Scale) {
		c.emit(Add{Y: c.result(action), X: c.input(action, 0), By: float32(op.By)})
	})
	lowers(func(c *lowerer, action *autotp.Action, op graph.Clamp) {
		c.emit(Clamp{c.result(action), c.input(action, 0), float32(op.Limit)})
	})
	lowers(func(c *lowerer, action *autotp.Action, _ graph.Amplify) {
		c.emit(Amplify{Y: c.result(action), X: c.input(action, 0), By: c.input(action, 1)})
	})
	lowers(func(c *lowerer, action *autotp.Action, op graph.Weigh) {
		c.emit(Amplify{Y: c.result(action), X: c.input(action, 0), Factors: c.vectors(action)[op.Factors]})
	})
	lowers(func(c *lowerer, action *autotp.Action, op graph.Head) {
		c.alias(action, c.input(action, 0).Columns(op.Index*c.width(action), c.width(action)))
	})
}

// An Activate sets Y to Fn(X), times Times if there is one. With a Limit, Y is
// Fn(min(X, Limit)) · (1 + Times limited to ±Limit).
type Activate struct {
	Y, X, Times Value
	Fn          cpukernels.Activation
	Limit       float32
}

// Kind is Activations.
func (Activate) Kind() Kind { return Activations }

func (a Activate) String() string {
	return call(a.Y, "activate", a.X, a.Times, when(a.Limit > 0, "within %g", a.Limit))
}

var activations = map[graph.Activation]cpukernels.Activation{
	graph.SiLU: cpukernels.SiLU, graph.GELU: cpukernels.GELU, graph.GELUTanh: cpukernels.GELUTanh,
	graph.QuickGELU: cpukernels.QuickGELU, graph.ReLU: cpukernels.ReLU, graph.ReLUSquared: cpukernels.ReLUSquared,
	graph.Tanh: cpukernels.Tanh, graph.Sigmoid: cpukernels.Sigmoid, graph.Identity: cpukernels.Identity,
}

func (c *lowerer) activate(action *autotp.Action, op graph.Act) {
	a := Activate{Y: c.result(action), X: c.input(action, 0), Fn: activations[op.Fn]}
	if len(action.Inputs) > 1 {
		a.Times = c.input(action, 1)
	}
	c.emit(a)
}

// An Add sets Y to By·X, plus Base if there is one.
type Add struct {
	Y, Base, X Value
	By         float32
}

// Kind is Other.
func (Add) Kind() Kind { return Other }

func (a Add) String() string { return call(a.Y, "add", a.Base, a.X, when(a.By != 1, "times %g", a.By)) }

func (c *lowerer) add(action *autotp.Action, _ graph.Add) {
	var addends []Value
	for _, addend := range action.Addends(c.rank) {
		addends = append(addends, c.values[addend])
	}
	// Summing into an addend that nothing else will read saves a pass over memory.
	spare := slices.IndexFunc(addends[:min(2, len(addends))], func(v Value) bool { return c.readers[v.Buffer] == 1 && v.Offset == 0 })
	if spare >= 0 {
		c.alias(action, addends[spare])
	} else {
		c.result(action)
	}
	y, sum := c.values[action], addends[0]
	if len(addends) == 1 && spare < 0 {
		c.emit(Add{Y: y, X: sum, By: 1})
	}
	for _, x := range addends[1:] {
		c.emit(Add{y, sum, x, 1})
		sum = y
	}
}

// An Amplify sets Y to X times the one column of By or, without that, times Factors: one, or one a column.
type Amplify struct {
	Y, X, By Value
	Factors  Vector
}

// Kind is Other.
func (Amplify) Kind() Kind { return Other }

func (a Amplify) String() string { return call(a.Y, "amplify", a.X, a.By) }

// A Clamp sets Y to X limited to ±Limit.
type Clamp struct {
	Y, X  Value
	Limit float32
}

// Kind is Other.
func (Clamp) Kind() Kind { return Other }

func (c Clamp) String() string { return call(c.Y, "clamp", c.X, c.Limit) }

// A Clear sets Y to zero.
type Clear struct{ Y Value }

// Kind is Other.
func (Clear) Kind() Kind { return Other }

func (c Clear) String() string { return call(c.Y, "clear") }
