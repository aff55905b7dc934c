package program

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models/graph"
)

// sum replaces x, whose buffer is shared, by its sum over the ranks.
func (b *Program) sum(x backend.Rows) error {
	if err := b.device.Fetch(x); err != nil {
		return err
	}
	if err := b.comm.AllReduce(x.OnHost().Data[:x.Extent()]); err != nil {
		return err
	}
	b.device.Send(x)
	return nil
}

// gather joins the ranks' columns x in y, which has no gaps. Both buffers are shared. A rank that
// does not need the result passes the zero Rows.
func (b *Program) gather(y, x backend.Rows, widths []int) error {
	if err := b.device.Fetch(x); err != nil {
		return err
	}
	if err := b.comm.AllGather(ccl.Gather{To: y.OnHost().Data, From: x.OnHost().Data, Rows: x.Count, Stride: x.Stride, Widths: widths}); err != nil {
		return err
	}
	b.device.Send(y)
	return nil
}

func (c *compiler) allReduce(step *autotp.Step) {
	b, x := c.Program, c.input(step, 0)
	x.shared = true
	c.alias(step, x)
	c.emitFallible(backend.Collectives, func() error { return b.sum(b.rows(x)) })
}

func (c *compiler) ownedWidths(axis *graph.Axis) []int {
	widths := make([]int, c.plan.Ranks)
	for rank := range widths {
		widths[rank] = c.plan.Owned(axis, rank).Len()
	}
	return widths
}

func (c *compiler) allGather(step *autotp.Step) {
	b, x, width := c.Program, c.input(step, 0), c.width(step)
	y := c.buffers.takeStrided(width, width, c.readers[step])
	c.values[step], x.shared, y.shared = y, true, true
	widths := c.ownedWidths(step.Node.Axis)
	x = x.last(widths[c.rank]) // without the KV heads that an earlier rank has too
	// Only the leader samples.
	needed := c.rank == 0 || step != c.plan.Steps[len(c.plan.Steps)-1]
	c.emitFallible(backend.Collectives, func() error {
		if needed {
			return b.gather(b.rows(y), b.rows(x), widths)
		}
		return b.gather(backend.Rows{}, b.rows(x), widths)
	})
}
