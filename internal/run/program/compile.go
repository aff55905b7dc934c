package program

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models/graph"
)

// A compiler turns a plan's steps into operations on buffers.
type compiler struct {
	*Program
	*layout
	values     map[*autotp.Step]value
	readers    map[*autotp.Step]int
	operations []operation
	// cacheOffset is where the next attention's part of a page starts.
	cacheOffset int
}

func (b *Program) compile(l *layout) error {
	c := compiler{Program: b, layout: l, values: map[*autotp.Step]value{}, readers: map[*autotp.Step]int{}}
	steps, bodyEnd := l.plan.Steps, 0
	for i, step := range steps {
		for _, input := range step.Inputs {
			c.readers[input]++
		}
		switch step.Node.Op.(type) {
		case graph.Embed, graph.Rope, graph.Attend:
			bodyEnd = i
		}
	}
	last := steps[len(steps)-1]
	c.readers[last]++
	for i, step := range steps {
		if err := c.lower(step); err != nil {
			return err
		}
		for _, input := range step.Inputs {
			c.values[input].readers--
		}
		if i == bodyEnd {
			b.body, b.carried, c.operations = c.operations, c.buffers.live(), nil
		}
	}
	b.tail, b.logits = c.operations, c.values[last]
	b.logits.shared = true
	return slices.Concat(b.buffers, b.tables).allocate(b.device)
}

func (c *compiler) emit(kind backend.Kind, run func()) {
	c.emitFallible(kind, func() error { run(); return nil })
}

func (c *compiler) emitFallible(kind backend.Kind, run func() error) {
	c.operations = append(c.operations, operation{kind, run})
}

// width is the number of features of a step's value that this rank holds.
func (c *compiler) width(step *autotp.Step) int { return c.plan.Held(step, c.rank).Len() }

func (c *compiler) result(step *autotp.Step) value {
	c.values[step] = c.buffers.take(c.width(step), c.readers[step])
	return c.values[step]
}

// alias makes v the value of step too.
func (c *compiler) alias(step *autotp.Step, v value) {
	v.readers += c.readers[step]
	c.values[step] = v
}

func (c *compiler) input(step *autotp.Step, i int) value { return c.values[step.Inputs[i]] }

var activations = map[graph.Activation]cpukernels.Activation{
	graph.SiLU: cpukernels.SiLU, graph.GELU: cpukernels.GELU, graph.GELUTanh: cpukernels.GELUTanh,
	graph.QuickGELU: cpukernels.QuickGELU, graph.ReLU: cpukernels.ReLU, graph.ReLUSquared: cpukernels.ReLUSquared,
	graph.Tanh: cpukernels.Tanh, graph.Sigmoid: cpukernels.Sigmoid, graph.Identity: cpukernels.Identity,
}

func (c *compiler) lower(step *autotp.Step) error {
	b := c.Program
	switch step.Kind {
	case autotp.AllReduce:
		c.allReduce(step)
		return nil
	case autotp.AllGather:
		c.allGather(step)
		return nil
	case autotp.Narrow:
		x, held := c.input(step, 0), c.plan.Held(step, c.rank)
		c.alias(step, value{x.buffer, x.offset + held.From, held.Len()})
		return nil
	}
	switch op := step.Node.Op.(type) {
	case graph.Embed:
		c.embed(step, op)
	case graph.Linear:
		c.linear(step)
	case graph.Norm:
		return c.norm(step, op)
	case graph.Rope:
		x, y, r := c.input(step, 0), c.result(step), b.rotor(op)
		c.emit(backend.Other, func() {
			b.device.Rotate(b.rows(y), b.rows(x), b.rows(r.angles), step.Node.Axis.Unit, op.Interleaved)
		})
	case graph.Attend:
		c.attend(step)
	case graph.Act:
		c.activate(step, activations[op.Fn])
	case graph.Add:
		c.add(step)
	case graph.Scale:
		x, y := c.input(step, 0), c.result(step)
		c.emit(backend.Other, func() { b.device.Add(b.rows(y), backend.Rows{}, b.rows(x), float32(op.By)) })
	case graph.Clamp:
		x, y := c.input(step, 0), c.result(step)
		c.emit(backend.Other, func() { b.device.Clamp(b.rows(y), b.rows(x), float32(op.Limit)) })
	case graph.Experts:
		c.mixture(step, op)
	default:
		return fmt.Errorf("no kernel computes the operation %T", op)
	}
	return nil
}

func (c *compiler) embed(step *autotp.Step, op graph.Embed) {
	b, y, table := c.Program, c.result(step), c.of[step]
	first := c.plan.Features(op.Over, c.rank).From
	c.emit(backend.Other, func() {
		if op.ByPosition {
			b.device.Lookup(b.rows(y), table.packed, b.positions, first-op.Offset)
		} else {
			b.device.Lookup(b.rows(y), table.packed, b.step.Tokens, first)
		}
	})
}

// linear computes, at the first layer of a product, all of them.
func (c *compiler) linear(step *autotp.Step) {
	b, p := c.Program, c.of[step]
	if step != p.steps[0] {
		return
	}
	x, y := c.input(step, 0), c.buffers.take(c.model.Layout(p.Matrix).Outputs, 0)
	part := value{buffer: y.buffer}
	for _, layer := range p.steps {
		part.offset, part.width = part.offset+part.width, c.width(layer)
		c.alias(layer, part)
	}
	c.emit(backend.Products, func() { b.multiply(b.rows(y), b.rows(x), p, nil) })
}

func (c *compiler) attend(step *autotp.Step) {
	b, a, offset := c.Program, c.attention(step), c.cacheOffset
	q, k, v, y := c.input(step, 0), c.input(step, 1), c.input(step, 2), c.result(step)
	c.cacheOffset += a.PageBytes()
	c.emitFallible(backend.Attention, func() error {
		b.device.Attend(b.rows(y), b.rows(q), b.rows(k), b.rows(v), &a, offset)
		for _, run := range b.step.Runs {
			unseen := max(int(run.Position)+1-cmp.Or(a.Window, math.MaxInt), 0)
			b.work.CacheBytes += int64(int(run.Position+run.Count)-unseen) * int64(a.PageBytes()/backend.PageTokens)
		}
		return b.comm.Err() // a lone rank has no collective at which to notice an abort
	})
}

func (c *compiler) activate(step *autotp.Step, fn cpukernels.Activation) {
	b, x, y := c.Program, c.input(step, 0), c.result(step)
	if len(step.Inputs) == 1 {
		c.emit(backend.Activations, func() { b.device.Activate(b.rows(y), b.rows(x), backend.Rows{}, fn) })
		return
	}
	times := c.input(step, 1)
	c.emit(backend.Activations, func() { b.device.Activate(b.rows(y), b.rows(x), b.rows(times), fn) })
}

func (c *compiler) add(step *autotp.Step) {
	b, addends := c.Program, step.Addends(c.rank)
	first := c.values[addends[0]]
	// Summing into an addend that nothing else will read saves a pass over memory.
	spare := slices.IndexFunc(addends[:min(2, len(addends))], func(addend *autotp.Step) bool {
		return c.values[addend].readers == 1 && c.values[addend].offset == 0
	})
	if spare >= 0 {
		c.alias(step, c.values[addends[spare]])
	} else {
		c.result(step)
	}
	y := c.values[step]
	if len(addends) == 1 && spare < 0 {
		c.emit(backend.Other, func() { b.copy(b.rows(y), b.rows(first)) })
	}
	sum := first
	for _, addend := range addends[1:] {
		base, x := sum, c.values[addend]
		c.emit(backend.Other, func() { b.device.Add(b.rows(y), b.rows(base), b.rows(x), 1) })
		sum = y
	}
}
