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

func (c *compiler) allReduce(action *autotp.Action) {
	b, x := c.Program, c.input(action, 0)
	x.shared = true
	c.alias(action, x)
	c.emitFallible(backend.Collectives, func() error { return b.sum(b.rows(x)) })
}

func (c *compiler) ownedWidths(axis *graph.Axis) []int {
	widths := make([]int, c.plan.Ranks)
	for rank := range widths {
		widths[rank] = c.plan.Owned(axis, rank).Len()
	}
	return widths
}

func (c *compiler) allGather(action *autotp.Action) {
	b, x, width := c.Program, c.input(action, 0), c.width(action)
	y := c.buffers.takeStrided(width, width, c.readers[action])
	c.values[action], x.shared, y.shared = y, true, true
	widths := c.ownedWidths(action.Node.Axis)
	x = x.last(widths[c.rank]) // without the KV heads that an earlier rank has too
	// Only the leader samples.
	needed := c.rank == 0 || action != c.plan.Actions[len(c.plan.Actions)-1]
	c.emitFallible(backend.Collectives, func() error {
		if needed {
			return b.gather(b.rows(y), b.rows(x), widths)
		}
		return b.gather(backend.Rows{}, b.rows(x), widths)
	})
}
