package program

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models/graph"
)

// A norm is a rank's part of one.
type norm struct {
	sources []autotp.Slice
	vectors vectors
}

// vectors has a norm's weight and bias on the device, by their tensors' names.
type vectors map[string]backend.Rows

func (v vectors) free() {
	for _, vector := range v {
		vector.Block.Free()
	}
}

// readVectors returns the wanted ones, and on failure those that it has read.
func (b *Program) readVectors(model *weights.Model, sources []autotp.Slice, wanted func([]autotp.Slice) bool) (vectors, error) {
	read := vectors{}
	for i, slice := range sources {
		if !wanted(sources[i : i+1]) {
			continue
		}
		values, err := model.Vector(slice)
		if err != nil {
			return read, err
		}
		block, err := b.device.Allocate(len(values), true)
		if err != nil {
			return read, err
		}
		read[slice.Tensor] = backend.Rows{Block: block, Count: 1, Width: copy(block.Host, values)}
		b.device.Send(read[slice.Tensor])
	}
	return read, b.device.Fetch(backend.Rows{})
}

func (c *compiler) norm(action *autotp.Action, op graph.Norm) (err error) {
	b, x, y, axis := c.Program, c.input(action, 0), c.result(action), action.Node.Axis
	n := &norm{sources: c.plan.Slices(action, c.rank)}
	b.norms = append(b.norms, n)
	if n.vectors, err = b.readVectors(c.model, n.sources, func([]autotp.Slice) bool { return true }); err != nil {
		return err
	}
	how := backend.Norm{Unit: y.width, Centered: op.Centered, Eps: float32(op.Eps), WholeWidth: axis.Width()}
	if op.PerUnit {
		how.Unit = axis.Unit
	}
	if action.SharesMoments() {
		owned, totals := x.last(c.plan.Owned(axis, c.rank).Len()), c.buffers.takeStrided(2, 2, 0)
		totals.shared = true
		c.emitFallible(backend.Collectives, func() error {
			how.Totals = b.rows(totals)
			b.device.Moments(how.Totals, b.rows(owned))
			return b.sum(how.Totals)
		})
	}
	c.emit(backend.Norms, func() {
		how.Weight, how.Bias = n.vectors[op.Weight], n.vectors[op.Bias]
		b.device.Normalize(b.rows(y), b.rows(x), how)
	})
	return nil
}
