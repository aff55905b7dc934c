package graph

import "strings"

// Expert names the weights of one MLP: Down(Fn(Gate x) · Up x), or without a Gate, Down(Fn(Up x)).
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
	Routing     Routing
	// Biased gives each layer of each expert a bias.
	Biased bool
	// Limit, unless 0, makes the inner values Fn(min(gate, Limit)) · (1 + up limited to ±Limit).
	Limit float64
}

// Routing is the ways in which a router may differ from a softmax.
type Routing struct {
	// Sigmoid gives each expert the sigmoid of its logit for a probability.
	Sigmoid bool
	// Bias, unless empty, names a vector that is added to those only for choosing.
	Bias string
	// With Groups above 1, a token chooses within the TopGroups whose two best experts have the largest sum.
	Groups, TopGroups int
	// Scale, unless 0, multiplies the final weights. So does the vector that Scales names, unless empty.
	Scale  float64
	Scales string
}

func biasOf(weight string) string { return strings.TrimSuffix(weight, "weight") + "bias" }

// widening returns the weights that lead to the inner axis.
func (e Expert) widening() []string {
	if e.Gate == "" {
		return []string{e.Up}
	}
	return []string{e.Gate, e.Up}
}

func (op Experts) declare(n *Node) Declaration {
	d := Declaration{Rule: Mixture, Over: op.Inner, Router: n.Inputs[1], Picks: op.TopK, Tensors: make([]Tensor, 0, 3*len(op.List)+1)}
	layer := func(weight Tensor) {
		if d.Tensors = append(d.Tensors, weight); op.Biased {
			d.Tensors = append(d.Tensors, Tensor{Name: biasOf(weight.Name), Use: Addends, Outputs: weight.Outputs})
		}
	}
	for _, e := range op.List {
		for _, name := range e.widening() {
			layer(Tensor{Name: name, Outputs: op.Inner, Inputs: n.Axis, Reads: n.Inputs[0]})
		}
		layer(Tensor{Name: e.Down, Outputs: n.Axis, Inputs: op.Inner})
	}
	d.PerExpert = len(d.Tensors) / max(len(op.List), 1)
	d.Tensors = append(d.Tensors, settings(Tensor{Outputs: d.Router.Axis, Untrained: true}, op.Routing.Bias)...)
	d.Tensors = append(d.Tensors, settings(Tensor{Outputs: d.Router.Axis}, op.Routing.Scales)...)
	return d
}

// Experts sends x through a mixture of experts, one per feature of router. It fills mixture.List
// with the layers that `layers` names in the scopes name.0, name.1 and so on.
func (b *Builder) Experts(name string, x, router *Node, layers Expert, mixture Experts) *Node {
	count, routing := router.Axis.Width(), &mixture.Routing
	offered := count
	if groups := routing.Groups; groups > 1 {
		if offered = count / groups * routing.TopGroups; count%groups != 0 || count < 2*groups || routing.TopGroups > groups {
			b.failf("%s: cannot choose %d of %d groups among %d experts", b.scope+name, routing.TopGroups, groups, count)
		}
	}
	if mixture.TopK < 1 || mixture.TopK > offered {
		b.failf("%s: cannot choose %d of %d experts", b.scope+name, mixture.TopK, offered)
	}
	if !routing.Sigmoid && (routing.Bias != "" || routing.Groups > 1) || mixture.Limit != 0 && layers.Gate == "" {
		b.failf("%s: a router's bias and groups need Sigmoid, and a Limit needs a Gate", b.scope+name)
	}
	mixture.List, routing.Bias, routing.Scales = nil, b.tensor(routing.Bias), b.tensor(routing.Scales)
	for _, e := range b.Layers(name, count) {
		expert := Expert{Up: e.weight(layers.Up), Down: e.weight(layers.Down)}
		if layers.Gate != "" {
			expert.Gate = e.weight(layers.Gate)
		}
		mixture.List = append(mixture.List, expert)
	}
	return b.add(mixture, x.Axis, x, router)
}

// StackExperts lets a checkpoint hold the weights of experts, a node made by Experts, in two tensors
// with a matrix for each expert: gateUp, in which the gate's rows come first, and down. Their biases
// have the same names and then "_bias".
func (b *Builder) StackExperts(experts *Node, gateUp, down string) {
	mixture, ok := experts.Op.(Experts)
	if !ok {
		b.failf("%s: only experts can be stacked", b.scope+gateUp)
	}
	for stack, weightsOf := range map[string]func(Expert) []string{gateUp: Expert.widening, down: func(e Expert) []string { return []string{e.Down} }} {
		var weights, biases [][]string
		for i, e := range mixture.List {
			weights, biases = append(weights, weightsOf(e)), append(biases, nil)
			for _, weight := range weights[i] {
				biases[i] = append(biases[i], biasOf(weight))
			}
		}
		if b.graph.Stacks[b.scope+stack] = weights; mixture.Biased {
			b.graph.Stacks[b.scope+stack+"_bias"] = biases
		}
	}
}

// LayOut says how one of the tensors of StackExperts is stored.
func (b *Builder) LayOut(stack string, layout StackLayout) {
	b.graph.StackLayouts[b.scope+stack] = layout
}
