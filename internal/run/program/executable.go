package program

import (
	"cmp"
	"math"
	"time"

	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

// An executable is a listing bound to memory. A change makes a new one, which shares with the
// running one whatever stays the same.
type executable struct {
	backend.Memory
	body, tail []call
}

type call struct {
	kind code.Kind
	run  func(tokens int) error
}

// allocate returns a listing's buffers, and on failure those that it has.
func (p *Program) allocate(listing *code.Listing) (blocks []*backend.Block, err error) {
	for _, buffer := range listing.Buffers {
		block, err := p.Device.Allocate(buffer.Floats(p.Limits), buffer.Shared)
		if err != nil {
			return blocks, err
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

// freeAllBut frees what e does not share with another executable.
func (e *executable) freeAllBut(other *executable) {
	for i, block := range e.Blocks {
		if i >= len(other.Blocks) || block != other.Blocks[i] {
			block.Free()
		}
	}
	for i, vector := range e.Vectors {
		if i >= len(other.Vectors) || vector != other.Vectors[i] {
			vector.Block.Free()
		}
	}
	for i, matrix := range e.Matrices {
		if i >= len(other.Matrices) || matrix != other.Matrices[i] {
			matrix.Free()
		}
	}
	*e = executable{}
}

// link binds the instructions to the memory.
func (p *Program) link(e *executable) (err error) {
	e.Routes = &backend.Routes{}
	if e.body, err = p.bind(e.Listing.Body, &e.Memory); err == nil {
		e.tail, err = p.bind(e.Listing.Tail, &e.Memory)
	}
	return err
}

func (p *Program) bind(instructions []code.Instruction, m *backend.Memory) (calls []call, err error) {
	for _, instruction := range instructions {
		run := p.onHost(instruction, m)
		if run == nil {
			kernel, err := p.Device.Bind(instruction, m)
			if err != nil {
				return nil, err
			}
			run = func(tokens int) error {
				kernel(tokens)
				return p.account(instruction, m, tokens)
			}
		}
		calls = append(calls, call{instruction.Kind(), run})
	}
	return calls, nil
}

func (p *Program) account(instruction code.Instruction, m *backend.Memory, tokens int) error {
	switch i := instruction.(type) {
	case code.Product:
		m.EachPart(i, tokens, func(y, x backend.Rows, matrix backend.Matrix, _ []int32) {
			p.work.WeightBytes += matrix.Bytes()
			p.work.Operations += 2 * int64(y.Count) * int64(y.Width) * int64(x.Width)
		})
	case code.Attend:
		for _, run := range p.step.Runs {
			unseen := max(int(run.Position)+1-cmp.Or(i.Attention.Window, math.MaxInt), 0)
			p.work.CacheBytes += int64(int(run.Position+run.Count)-unseen) * int64(i.Attention.PageBytes()/backend.PageTokens)
		}
		return p.Comm.Err() // a lone rank has no collective at which to notice an abort
	}
	return nil
}

func (p *Program) runAll(calls []call, tokens int) error {
	start, before := time.Now(), time.Duration(0)
	for _, c := range calls {
		if err := c.run(tokens); err != nil {
			return err
		}
		elapsed := time.Since(start)
		p.work.Time[c.kind] += elapsed - before
		p.yielder.after(elapsed - before)
		before = elapsed
	}
	return nil
}
