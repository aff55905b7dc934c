package graph

// Expert names the weights of one gated MLP: Down(Fn(Gate x) · Up x).
type Expert struct {
	Gate, Up, Down string
}

// Experts is a mixture of experts. Its inputs are the tokens and the router's logits. Each token
// goes to the TopK most probable experts, whose results are weighted by their probabilities.
type Experts struct {
	List  []Expert
	Inner *Axis
	Fn    Activation
	TopK  int
	// Renormalize makes the chosen probabilities sum to one.
	Renormalize bool
}

func (op Experts) declare(n *Node) Declaration {
	d := Declaration{Rule: Mixture, Over: op.Inner, Router: n.Inputs[1], Picks: op.TopK, Tensors: make([]Tensor, 0, 3*len(op.List))}
	for _, e := range op.List {
		d.Tensors = append(d.Tensors,
			Tensor{Name: e.Gate, Outputs: op.Inner, Inputs: n.Axis, Reads: n.Inputs[0]},
			Tensor{Name: e.Up, Outputs: op.Inner, Inputs: n.Axis, Reads: n.Inputs[0]},
			Tensor{Name: e.Down, Outputs: n.Axis, Inputs: op.Inner})
	}
	return d
}

// Experts sends x through a mixture of experts, one per feature of router. It fills mixture.List
// with the layers that `layers` names in the scopes name.0, name.1 and so on.
func (b *Builder) Experts(name string, x, router *Node, layers Expert, mixture Experts) *Node {
	count := router.Axis.Width()
	if mixture.TopK < 1 || mixture.TopK > count {
		b.failf("%s: cannot choose %d of %d experts", b.scope+name, mixture.TopK, count)
	}
	mixture.List = nil
	for _, e := range b.Layers(name, count) {
		mixture.List = append(mixture.List, Expert{e.weight(layers.Gate), e.weight(layers.Up), e.weight(layers.Down)})
	}
	return b.add(mixture, x.Axis, x, router)
}

// StackExperts lets a checkpoint hold the weights of experts, a node made by Experts, in two tensors
// with a matrix for each expert: gateUp, in which the gate's rows come first, and down.
func (b *Builder) StackExperts(experts *Node, gateUp, down string) {
	mixture, ok := experts.Op.(Experts)
	if !ok {
		b.failf("%s: only experts can be stacked", b.scope+gateUp)
	}
	var gatesAndUps, downs [][]string
	for _, e := range mixture.List {
		gatesAndUps, downs = append(gatesAndUps, []string{e.Gate, e.Up}), append(downs, []string{e.Down})
	}
	b.graph.Stacks[b.scope+gateUp], b.graph.Stacks[b.scope+down] = gatesAndUps, downs
}
