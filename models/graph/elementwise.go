package graph

// Activation is an element-wise function.
type Activation int

// The activations.
const (
	SiLU      Activation = iota
	GELU                 // exact, by erf
	GELUTanh             // the tanh approximation
	QuickGELU            // x·sigmoid(1.702x)
	ReLU
	ReLUSquared
	Tanh
	Sigmoid
	Identity
)

// Act applies Fn to its first input and multiplies the result by the second, if there is one.
type Act struct{ Fn Activation }

// Add sums its inputs.
type Add struct{}

// Scale multiplies its input by a constant.
type Scale struct{ By float64 }

// Clamp limits its input to ±Limit.
type Clamp struct{ Limit float64 }

func (Act) declare(*Node) Declaration   { return Declaration{Rule: Elementwise, Activates: true} }
func (Add) declare(*Node) Declaration   { return Declaration{Rule: Sum} }
func (Scale) declare(*Node) Declaration { return Declaration{Rule: Elementwise} }
func (Clamp) declare(*Node) Declaration { return Declaration{Rule: Elementwise} }

func (b *Builder) elementwise(op Op, inputs ...*Node) *Node {
	for _, x := range inputs {
		if x.Axis != inputs[0].Axis {
			b.failf("%T in %q mixes the axes %s and %s", op, b.scope, inputs[0].Axis.Name, x.Axis.Name)
		}
	}
	return b.add(op, inputs[0].Axis, inputs...)
}

// Act applies fn to x.
func (b *Builder) Act(x *Node, fn Activation) *Node { return b.elementwise(Act{fn}, x) }

// Gate is fn(gate) · up.
func (b *Builder) Gate(gate, up *Node, fn Activation) *Node { return b.elementwise(Act{fn}, gate, up) }

// Add sums values of one axis.
func (b *Builder) Add(x *Node, more ...*Node) *Node {
	return b.elementwise(Add{}, append([]*Node{x}, more...)...)
}

// Scale multiplies x by a constant.
func (b *Builder) Scale(x *Node, by float64) *Node { return b.elementwise(Scale{by}, x) }

// Clamp limits x to ±limit.
func (b *Builder) Clamp(x *Node, limit float64) *Node { return b.elementwise(Clamp{limit}, x) }
