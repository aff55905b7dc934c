package code

import (
	"reflect"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

func init() { lowers((*lowerer).rope) }

// A Rotor is one rotary embedding, which layers share. Before each step, the host writes each token's
// cosines and then its sines to Angles.
type Rotor struct {
	graph.Rope
	Angles Value
}

// A Rotate sets Y to X with the first features of each head turned by a rotor's Angles.
type Rotate struct {
	Y, X, Angles Value
	HeadSize     int
	Interleaved  bool
}

// Kind is Other.
func (Rotate) Kind() Kind { return Other }

func (r Rotate) String() string { return call(r.Y, "rotate", r.X, r.Angles) }

func (c *lowerer) rope(action *autotp.Action, op graph.Rope) {
	at := slices.IndexFunc(c.Rotors, func(r Rotor) bool { return reflect.DeepEqual(r.Rope, op) })
	if at < 0 {
		// The angles are there from the first instruction on, so nothing in the body shares their buffer.
		width := 2 * len(op.Frequencies)
		angles := c.newBuffer(width, Buffer{Stride: width, Shared: true, InBody: true})
		at, c.Rotors, c.readers[angles.Buffer] = len(c.Rotors), append(c.Rotors, Rotor{op, angles}), 1
	}
	c.emit(Rotate{c.result(action), c.input(action, 0), c.Rotors[at].Angles, action.Node.Axis.Unit, op.Interleaved})
}
