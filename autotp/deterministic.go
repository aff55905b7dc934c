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
		if router := node.Declare().Router; router != nil {
			whole[router.Axis] = true
		}
	}
	return whole
}

// placeByOutputs is place for a deterministic plan.
func (d *deriver) placeByOutputs(node *graph.Node) {
	// An element-wise operation stays cut for as long as all its inputs are.
	cut := !slices.ContainsFunc(node.Inputs, func(in *graph.Node) bool { return d.latest[in.ID].Placement != Cut })
	wholeInputs := !cut
	switch declared := node.Declare(); declared.Rule {
	case graph.Lookup:
		if !d.isCut(declared.Over) {
			d.emit(&Action{Node: node})
			return
		}
		// One rank has the row and the others add zeros, which rounds nothing.
		d.emit(&Action{Node: node, Placement: Partial})
		d.summed(node)
		return
	case graph.Projection, graph.Mixture:
		cut, wholeInputs = d.isCut(node.Axis), true
	case graph.Headwise:
		cut, wholeInputs = d.isCut(node.Axis), !d.isCut(node.Axis)
	case graph.Moments, graph.Excerpt:
		cut, wholeInputs = false, true
	}
	action := &Action{Node: node}
	for _, input := range node.Inputs {
		if wholeInputs {
			action.Inputs = append(action.Inputs, d.gathered(input))
		} else {
			action.Inputs = append(action.Inputs, d.narrowed(input))
		}
	}
	if cut {
		action.Placement = Cut
	}
	d.emit(action)
}

func (d *deriver) narrowed(node *graph.Node) *Action {
	action := d.latest[node.ID]
	if action.Placement == Cut {
		return action
	}
	return d.emit(&Action{Kind: Narrow, Node: node, Inputs: []*Action{action}, Placement: Cut})
}
