package graph

// Rope turns the first 2·len(Frequencies) features of each head by the token's position.
type Rope struct {
	// Frequencies are in radians per position.
	Frequencies []float32
	// Scale multiplies the turned features; 0 means 1.
	Scale float64
	// Interleaved pairs features 2i and 2i+1 in place of i and i+len(Frequencies).
	Interleaved bool
	// A sequence of more than LongAfter tokens uses LongFrequencies at all of its positions.
	LongFrequencies []float32
	LongAfter       int
	// Unless GrowEvery is 0, Scale is multiplied by 1 + Growth·ln(1 + ⌊position/GrowEvery⌋).
	Growth    float64
	GrowEvery int
}

func (op Rope) declare(*Node) Declaration {
	d := Declaration{Rule: Elementwise, Positional: true}
	if op.LongFrequencies != nil {
		d.State.VoidAfter = op.LongAfter
	}
	return d
}

// Rope turns the heads of x by position.
func (b *Builder) Rope(x *Node, rope Rope) *Node {
	turned := 2 * len(rope.Frequencies)
	if turned > x.Axis.Unit || rope.LongFrequencies != nil && 2*len(rope.LongFrequencies) != turned {
		b.failf("rotary embedding of %d features does not fit heads of %d", turned, x.Axis.Unit)
	}
	if rope.Scale == 0 {
		rope.Scale = 1
	}
	return b.add(rope, x.Axis, x)
}
