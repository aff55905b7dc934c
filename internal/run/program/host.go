package program

import (
	"fmt"
	"time"

	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

// A collective is one that the device has left to the host.
type collective struct {
	*Program
	instruction code.Instruction
	memory      *backend.Memory
}

func (c collective) Run(tokens int, work *backend.Work) error {
	defer func(start time.Time) { work.Time[code.Collectives] += time.Since(start) }(time.Now())
	switch i := c.instruction.(type) {
	case code.AllReduce:
		return c.sum(c.memory.Rows(i.X, tokens))
	case code.AllGather:
		if i.ToLeader && c.Comm.Rank() > 0 {
			i.Y = code.Value{}
		}
		return c.gather(c.memory.Rows(i.Y, tokens), c.memory.Rows(i.X, tokens), i)
	}
	return fmt.Errorf("the host cannot run %T", c.instruction)
}

func (collective) Close() {}

func (p *Program) sum(x backend.Rows) error {
	if err := p.Device.Fetch(x); err != nil {
		return err
	}
	if err := p.Comm.AllReduce(x.OnHost().Data[:x.Extent()]); err != nil {
		return err
	}
	p.Device.Send(x)
	return nil
}

func (p *Program) gather(y, x backend.Rows, how code.AllGather) error {
	if err := p.Device.Fetch(x); err != nil {
		return err
	}
	g := ccl.Gather{To: y.OnHost().Data, From: x.OnHost().Data, Rows: x.Count, Stride: x.Stride, Widths: how.Widths, ToFirst: how.ToLeader}
	if err := p.Comm.AllGather(g); err != nil {
		return err
	}
	p.Device.Send(y)
	return nil
}
