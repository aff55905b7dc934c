package graph

// Amplify multiplies all of its first input by its second, which is one number a token.
type Amplify struct{}

func (Amplify) declare(n *Node) Declaration { return Declaration{Rule: Headwise, Gates: n.Inputs[1:]} }

// Amplify multiplies x by one number for each token.
func (b *Builder) Amplify(x, by *Node) *Node {
	if by.Axis.Width() != 1 {
		b.failf("a factor in %q has %d features, want 1", b.scope, by.Axis.Width())
	}
	return b.add(Amplify{}, x.Axis, x, by)
}

// Weigh multiplies its input by a stored vector or, with Single, by one stored number.
type Weigh struct {
	Factors string
	Single  bool
}

var oneNumber = &Axis{Name: "number", Size: 1, Unit: 1}

func (op Weigh) declare(n *Node) Declaration {
	like := Tensor{Outputs: n.Axis}
	if op.Single {
		like = Tensor{Outputs: oneNumber, Untrained: true}
	}
	return Declaration{Rule: Elementwise, Tensors: vectors(like, op.Factors, "")}
}

// Weigh multiplies x by a tensor, whose name is given in full.
func (b *Builder) Weigh(x *Node, weigh Weigh) *Node {
	weigh.Factors = b.tensor(weigh.Factors)
	return b.add(weigh, x.Axis, x)
}
