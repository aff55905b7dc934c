package autotp

import (
	"slices"

	"github.com/cleave/cleave/models/graph"
)

// routerAxes are all that a deterministic plan leaves whole: computing so few logits on every rank
// is cheaper than gathering them.
func routerAxes(g *graph.Graph) map[*graph.Axis]bool {
	whole := map[*graph.Axis]bool{}
	for _, node := range g.Nodes {
		if _, ok := node.Op.(graph.Experts); ok {
			whole[node.Inputs[1].Axis] = true
		}
	}
	return whole
}

// placeByOutputs is place for a deterministic plan.
func (d *deriver) placeByOutputs(node *graph.Node) {
	// An element-wise operation stays cut for as long as all its inputs are.
	cut := !slices.ContainsFunc(node.Inputs, func(in *graph.Node) bool { return d.latest[in.ID].Placement != Cut })
	wholeInputs := !cut
	switch op := node.Op.(type) {
	case graph.Embed:
		if !d.isCut(op.Over) {
			d.emit(&Step{Node: node})
			return
		}
		// One rank has the row and the others add zeros, which rounds nothing.
		d.emit(&Step{Node: node, Placement: Partial})
		d.summed(node)
		return
	case graph.Linear, graph.Experts:
		cut, wholeInputs = d.isCut(node.Axis), true
	case graph.Attend:
		cut, wholeInputs = d.isCut(node.Axis), !d.isCut(node.Axis)
	case graph.Norm:
		cut = cut && op.PerUnit
		wholeInputs = !cut
	}
	step := &Step{Node: node}
	for _, input := range node.Inputs {
		if wholeInputs {
			step.Inputs = append(step.Inputs, d.gathered(input))
		} else {
			step.Inputs = append(step.Inputs, d.narrowed(input))
		}
	}
	if cut {
		step.Placement = Cut
	}
	d.emit(step)
}

func (d *deriver) narrowed(node *graph.Node) *Step {
	step := d.latest[node.ID]
	if step.Placement == Cut {
		return step
	}
	return d.emit(&Step{Kind: Narrow, Node: node, Inputs: []*Step{step}, Placement: Cut})
}
