package program

import (
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

// onHost returns nil for an instruction that is the device's to run.
func (p *Program) onHost(instruction code.Instruction, m *backend.Memory) func(tokens int) error {
	switch i := instruction.(type) {
	case code.AllReduce:
		return func(tokens int) error { return p.sum(m.Rows(i.X, tokens)) }
	case code.AllGather:
		if !i.Needed {
			i.Y = code.Value{}
		}
		return func(tokens int) error { return p.gather(m.Rows(i.Y, tokens), m.Rows(i.X, tokens), i.Widths) }
	case code.Route:
		return func(tokens int) error {
			err := p.Device.Fetch(m.Rows(i.Logits, tokens))
			if err == nil {
				m.Routes.Choose(m.Rows(i.Logits, tokens).OnHost(), i)
			}
			return err
		}
	}
	return nil
}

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

func (p *Program) gather(y, x backend.Rows, widths []int) error {
	if err := p.Device.Fetch(x); err != nil {
		return err
	}
	if err := p.Comm.AllGather(ccl.Gather{To: y.OnHost().Data, From: x.OnHost().Data, Rows: x.Count, Stride: x.Stride, Widths: widths}); err != nil {
		return err
	}
	p.Device.Send(y)
	return nil
}
