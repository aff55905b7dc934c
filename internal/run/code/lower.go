package code

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/lora"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/models/graph"
)

// lowerings has a function for each type of operation.
var lowerings = map[reflect.Type]func(*lowerer, *autotp.Action){}

// lowers registers the function that emits the instructions of one type of operation.
func lowers[Op graph.Op](lower func(c *lowerer, action *autotp.Action, op Op)) {
	lowerings[reflect.TypeFor[Op]()] = func(c *lowerer, action *autotp.Action) { lower(c, action, action.Node.Op.(Op)) }
}

// A lowerer turns a plan's actions into instructions on buffers.
type lowerer struct {
	*Listing
	*layout
	adapters []lora.Adapter
	values   map[*autotp.Action]Value
	// uses counts the actions that read an action's value, and readers those that have yet to read a buffer.
	uses    map[*autotp.Action]int
	readers map[int]int
	// taken has the buffers that the action in hand took.
	taken []Value
	// recent has those that were in use since the last product or attention. Threads need not meet
	// between the instructions up to the next one, so long as none overwrites what another reads.
	recent map[int]bool
	// stored has where each attention's keys and values are kept.
	stored  map[attended]CachePlace
	inBody  bool
	emitted []Instruction
}

// Options have no effect on a listing's Matrices, Vectors and Groups.
type Options struct {
	// Adapters are by backend.Run.Adapter, and the first may be nil.
	Adapters []lora.Adapter
	Handing  Handing
}

// Lower returns a rank's listing. It reads no weights.
func Lower(model *weights.Model, plan *autotp.Plan, rank int, options Options) (*Listing, error) {
	held := newLayout(model, plan, rank)
	c := &lowerer{
		Listing: &Listing{Matrices: held.matrices, Handing: options.Handing}, layout: held, adapters: options.Adapters, inBody: true,
		values: map[*autotp.Action]Value{}, uses: map[*autotp.Action]int{}, readers: map[int]int{}, recent: map[int]bool{},
		stored: map[attended]CachePlace{},
	}
	bodyEnd, last, handed := 0, plan.Actions[len(plan.Actions)-1], c.handedAction()
	for i, action := range plan.Actions {
		for _, input := range action.Inputs {
			c.uses[input]++
		}
		if action.Node.Declare().Positional || action == handed && c.Handing == HandsAll {
			bodyEnd = i
		}
	}
	c.uses[last]++
	for i, action := range plan.Actions {
		if err := c.lower(action); err != nil {
			return nil, err
		}
		if action == handed {
			c.hand(c.values[action])
		}
		for _, input := range action.Inputs {
			c.taken = append(c.taken, c.values[input])
		}
		for _, v := range c.taken {
			c.readers[v.Buffer]--
			c.recent[v.Buffer] = true
		}
		if c.taken = nil; i == bodyEnd {
			c.endBody()
		}
	}
	c.Tail, c.Logits = c.emitted, c.values[last]
	c.share(c.Logits)
	return c.Listing, nil
}

func (c *lowerer) endBody() {
	for _, r := range c.Rotors {
		c.readers[r.Angles.Buffer] = 0
	}
	c.Body, c.Carried, c.emitted, c.inBody = c.emitted, c.live(), nil, false
}

func (c *lowerer) lower(action *autotp.Action) error {
	switch action.Kind {
	case autotp.AllReduce:
		c.allReduce(c.input(action, 0))
		c.alias(action, c.input(action, 0))
	case autotp.AllGather:
		c.alias(action, c.allGather(c.input(action, 0), action.Node.Axis, action == c.plan.Actions[len(c.plan.Actions)-1]))
	case autotp.Narrow:
		held := c.plan.Held(action, c.rank)
		c.alias(action, c.input(action, 0).Columns(held.From, held.Len()))
	default:
		lower := lowerings[reflect.TypeOf(action.Node.Op)]
		if lower == nil {
			return fmt.Errorf("no instruction computes the operation %T", action.Node.Op)
		}
		lower(c, action)
	}
	return nil
}

func (c *lowerer) emit(instructions ...Instruction) {
	c.emitted, c.Idle = append(c.emitted, instructions...), append(c.Idle, slices.Repeat([][]int{c.idle()}, len(instructions))...)
	if slices.ContainsFunc(instructions, func(i Instruction) bool { return i.Kind() == Products || i.Kind() == Attention }) {
		clear(c.recent)
	}
}

// width is the number of features of an action's value that this rank holds.
func (c *lowerer) width(action *autotp.Action) int { return c.plan.Held(action, c.rank).Len() }

func (c *lowerer) input(action *autotp.Action, i int) Value { return c.values[action.Inputs[i]] }

// result returns a buffer for an action's value.
func (c *lowerer) result(action *autotp.Action) Value {
	c.alias(action, c.take(c.width(action), padded(c.width(action), 0)))
	return c.values[action]
}

// alias makes v the value of an action.
func (c *lowerer) alias(action *autotp.Action, v Value) {
	c.readers[v.Buffer] += c.uses[action]
	c.values[action] = v
}

// vectors adds the rank's slices of an action's tensors to the listing, and returns them by name. Those
// of experts are in their matrices.
func (c *lowerer) vectors(action *autotp.Action) map[string]Vector {
	byName, all := map[string]Vector{}, c.plan.Slices(action, c.rank)
	if declared := action.Node.Declare(); declared.Router != nil {
		all = all[declared.PerExpert*declared.Router.Axis.Width():]
	}
	for _, slice := range all {
		c.Vectors = append(c.Vectors, slice)
		byName[slice.Tensor] = Vector(len(c.Vectors))
	}
	return byName
}
