package cpu

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
	"github.com/cleave/cleave/internal/weights"
	"github.com/cleave/cleave/models/graph"
)

// A norm is a rank's part of one, with where its vectors come from.
type norm struct {
	cpukernels.Norm
	op      graph.Norm
	vectors []autotp.Slice
}

// read returns the norm with the wanted vectors taken from the model.
func (n *norm) read(model *weights.Model, wanted func([]autotp.Slice) bool) (cpukernels.Norm, error) {
	fresh := n.Norm
	for i, slice := range n.vectors {
		if !wanted(n.vectors[i : i+1]) {
			continue
		}
		vector, err := model.Vector(slice)
		if err != nil {
			return fresh, err
		}
		if slice.Tensor == n.op.Weight {
			fresh.Weight = vector
		} else {
			fresh.Bias = vector
		}
	}
	return fresh, nil
}

func (c *compiler) norm(step *autotp.Step, op graph.Norm) (err error) {
	b, x, y, axis := c.Backend, c.input(step, 0), c.result(step), step.Node.Axis
	n := &norm{cpukernels.Norm{Unit: y.width, Centered: op.Centered, Eps: float32(op.Eps), WholeWidth: axis.Width()}, op, c.plan.Slices(step, c.rank)}
	if op.PerUnit {
		n.Unit = axis.Unit
	}
	if n.Norm, err = n.read(c.model, func([]autotp.Slice) bool { return true }); err != nil {
		return err
	}
	b.norms = append(b.norms, n)
	if step.SharesMoments() {
		share, totals := c.plan.Owned(axis, c.rank), make([]float32, 2*backend.MaxTokens)
		owned := value{x.buffer, x.offset + x.width - share.Len(), share.Len()}
		c.emitFallible(backend.Collectives, func() error {
			n.Totals = totals[:2*b.count]
			b.pool.Moments(n.Totals, b.rows(owned))
			return b.comm.AllReduce(n.Totals)
		})
	}
	c.emit(backend.Norms, func() { b.pool.Normalize(b.rows(y), b.rows(x), n.Norm) })
	return nil
}
