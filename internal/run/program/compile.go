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

// A compiler turns a plan's actions into operations on buffers.
type compiler struct {
	*Program
	*layout
	values     map[*autotp.Action]value
	readers    map[*autotp.Action]int
	operations []operation
	// cacheOffset is where the next attention's part of a page starts.
	cacheOffset int
}

func (b *Program) compile(l *layout) error {
	c := compiler{Program: b, layout: l, values: map[*autotp.Action]value{}, readers: map[*autotp.Action]int{}}
	actions, bodyEnd := l.plan.Actions, 0
	for i, action := range actions {
		for _, input := range action.Inputs {
			c.readers[input]++
		}
		switch action.Node.Op.(type) {
		case graph.Embed, graph.Rope, graph.Attend:
			bodyEnd = i
		}
	}
	last := actions[len(actions)-1]
	c.readers[last]++
	for i, action := range actions {
		if err := c.lower(action); err != nil {
			return err
		}
		for _, input := range action.Inputs {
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

// width is the number of features of an action's value that this rank holds.
func (c *compiler) width(action *autotp.Action) int { return c.plan.Held(action, c.rank).Len() }

func (c *compiler) result(action *autotp.Action) value {
	c.values[action] = c.buffers.take(c.width(action), c.readers[action])
	return c.values[action]
}

// alias makes v the value of action too.
func (c *compiler) alias(action *autotp.Action, v value) {
	v.readers += c.readers[action]
	c.values[action] = v
}

func (c *compiler) input(action *autotp.Action, i int) value { return c.values[action.Inputs[i]] }

var activations = map[graph.Activation]cpukernels.Activation{
	graph.SiLU: cpukernels.SiLU, graph.GELU: cpukernels.GELU, graph.GELUTanh: cpukernels.GELUTanh,
	graph.QuickGELU: cpukernels.QuickGELU, graph.ReLU: cpukernels.ReLU, graph.ReLUSquared: cpukernels.ReLUSquared,
	graph.Tanh: cpukernels.Tanh, graph.Sigmoid: cpukernels.Sigmoid, graph.Identity: cpukernels.Identity,
}

func (c *compiler) lower(action *autotp.Action) error {
	b := c.Program
	switch action.Kind {
	case autotp.AllReduce:
		c.allReduce(action)
		return nil
	case autotp.AllGather:
		c.allGather(action)
		return nil
	case autotp.Narrow:
		x, held := c.input(action, 0), c.plan.Held(action, c.rank)
		c.alias(action, value{x.buffer, x.offset + held.From, held.Len()})
		return nil
	}
	switch op := action.Node.Op.(type) {
	case graph.Embed:
		c.embed(action, op)
	case graph.Linear:
		c.linear(action)
	case graph.Norm:
		return c.norm(action, op)
	case graph.Rope:
		x, y, r := c.input(action, 0), c.result(action), b.rotor(op)
		c.emit(backend.Other, func() {
			b.device.Rotate(b.rows(y), b.rows(x), b.rows(r.angles), action.Node.Axis.Unit, op.Interleaved)
		})
	case graph.Attend:
		c.attend(action)
	case graph.Act:
		c.activate(action, activations[op.Fn])
	case graph.Add:
		c.add(action)
	case graph.Scale:
		x, y := c.input(action, 0), c.result(action)
		c.emit(backend.Other, func() { b.device.Add(b.rows(y), backend.Rows{}, b.rows(x), float32(op.By)) })
	case graph.Clamp:
		x, y := c.input(action, 0), c.result(action)
		c.emit(backend.Other, func() { b.device.Clamp(b.rows(y), b.rows(x), float32(op.Limit)) })
	case graph.Experts:
		c.mixture(action, op)
	default:
		return fmt.Errorf("no kernel computes the operation %T", op)
	}
	return nil
}

func (c *compiler) embed(action *autotp.Action, op graph.Embed) {
	b, y, table := c.Program, c.result(action), c.of[action]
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
func (c *compiler) linear(action *autotp.Action) {
	b, p := c.Program, c.of[action]
	if action != p.actions[0] {
		return
	}
	x, y := c.input(action, 0), c.buffers.take(c.model.Layout(p.Matrix).Outputs, 0)
	part := value{buffer: y.buffer}
	for _, layer := range p.actions {
		part.offset, part.width = part.offset+part.width, c.width(layer)
		c.alias(layer, part)
	}
	c.emit(backend.Products, func() { b.multiply(b.rows(y), b.rows(x), p, nil) })
}

func (c *compiler) attend(action *autotp.Action) {
	b, a, offset := c.Program, c.attention(action), c.cacheOffset
	q, k, v, y := c.input(action, 0), c.input(action, 1), c.input(action, 2), c.result(action)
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

func (c *compiler) activate(action *autotp.Action, fn cpukernels.Activation) {
	b, x, y := c.Program, c.input(action, 0), c.result(action)
	if len(action.Inputs) == 1 {
		c.emit(backend.Activations, func() { b.device.Activate(b.rows(y), b.rows(x), backend.Rows{}, fn) })
		return
	}
	times := c.input(action, 1)
	c.emit(backend.Activations, func() { b.device.Activate(b.rows(y), b.rows(x), b.rows(times), fn) })
}

func (c *compiler) add(action *autotp.Action) {
	b, addends := c.Program, action.Addends(c.rank)
	first := c.values[addends[0]]
	// Summing into an addend that nothing else will read saves a pass over memory.
	spare := slices.IndexFunc(addends[:min(2, len(addends))], func(addend *autotp.Action) bool {
		return c.values[addend].readers == 1 && c.values[addend].offset == 0
	})
	if spare >= 0 {
		c.alias(action, c.values[addends[spare]])
	} else {
		c.result(action)
	}
	y := c.values[action]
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
