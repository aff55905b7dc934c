package code

import (
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

func init() {
	lowers((*lowerer).convolve)
	lowers((*lowerer).recur)
}

// A Convolve sets Y to Fn of the causal convolution of X, and keeps the latest rows of X.
type Convolve struct {
	Y, X         Value
	Weight, Bias Vector
	Taps         int
	Fn           cpukernels.Activation
	Cache        CachePlace
}

// Kind is Recurrence.
func (Convolve) Kind() Kind { return Recurrence }

func (c Convolve) String() string {
	return call(c.Y, "convolve", c.X, fmt.Sprint(c.Taps, " taps"), c.Cache)
}

func (c *lowerer) convolve(action *autotp.Action, op graph.Convolve) {
	vectors, place := c.vectors(action), c.keep(action, cpukernels.ConvolutionBytes(op.Taps, c.width(action)))
	c.emit(Convolve{c.result(action), c.input(action, 0), vectors[op.Weight], vectors[op.Bias], op.Taps, activations[op.Fn], place})
}

// A Recur takes each sequence's state through its tokens, and sets Y to what the queries Q read from it.
type Recur struct {
	Y, Q, K, V, Steps, Betas    Value
	LogRates, StepBiases, Skips Vector
	cpukernels.Recurrence
	Cache CachePlace
}

// Kind is Recurrence.
func (Recur) Kind() Kind { return Recurrence }

func (r Recur) String() string {
	return call(r.Y, "recur", r.Q, r.K, r.V, r.Steps, r.Betas, fmt.Sprintf("heads %d:%d", r.FirstHead, r.FirstHead+r.Heads), r.Cache)
}

func (c *lowerer) recur(action *autotp.Action, op graph.Recur) {
	heads, keys, vectors := action.Node.Axis, action.Node.Inputs[1].Axis, c.vectors(action)
	share := c.plan.Share(heads, c.rank)
	r := Recur{
		Y: c.result(action), Q: c.input(action, 0), K: c.input(action, 1), V: c.input(action, 2), Steps: c.input(action, 3),
		LogRates: vectors[op.LogRate], StepBiases: vectors[op.StepBias], Skips: vectors[op.Skip],
		Recurrence: cpukernels.Recurrence{
			FirstHead: share.From, Heads: share.Len(), Group: heads.Size / keys.Size, KeySize: keys.Unit, ValueSize: heads.Unit,
			LeastStep: float32(op.LeastStep), MostStep: float32(op.MostStep),
		},
	}
	if r.Cache = c.keep(action, r.PageBytes()); len(action.Inputs) > 4 {
		r.Betas = c.input(action, 4)
	}
	c.emit(r)
}
