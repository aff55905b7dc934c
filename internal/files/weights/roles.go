package weights

import "github.com/cleave/cleave/models/graph"

// A Role says how much precision a matrix needs.
type Role int

// The roles.
const (
	// Layer is the bulk of the weights.
	Layer Role = iota
	// Vocabulary is the embedding and the head, and Values the layers that cheapValueLayers picks.
	// Both keep 8 bits beside int4 layers.
	Vocabulary
	Values
	// Small is a router or a table of positions, which is never quantized.
	Small
)

// Role returns the role of an embedding's or a linear layer's matrix.
func (m *Model) Role(node *graph.Node) Role {
	if m.roles == nil {
		m.roles = specialRoles(m.Graph)
		if m.precision.DType == "int4" {
			for _, values := range cheapValueLayers(m.Graph) {
				m.roles[values] = Values
			}
		}
	}
	return m.roles[node]
}

func specialRoles(g *graph.Graph) map[*graph.Node]Role {
	roles := map[*graph.Node]Role{}
	for _, node := range g.Nodes {
		switch op := node.Op.(type) {
		case graph.Embed:
			if roles[node] = Vocabulary; op.ByPosition {
				roles[node] = Small
			}
		case graph.Linear:
			if node.Axis == g.Logits().Axis {
				roles[node] = Vocabulary
			}
		case graph.Experts:
			roles[node.Inputs[1]] = Small
		}
	}
	return roles
}

// cheapValueLayers returns the layers that give attention its values, if they are few enough that
// 8 bits for them keep the layers within 4.5 bits a weight. In SmolLM2 they are 3% of the weights
// and cause over a quarter of int4's loss. A layer that shares a tensor cannot be stored apart.
func cheapValueLayers(g *graph.Graph) []*graph.Node {
	const mostShare = 1.0 / 30
	var layers []*graph.Node
	var inValues, inLayers float64
	size := func(linear *graph.Node) float64 { return float64(linear.Axis.Width() * linear.Inputs[0].Axis.Width()) }
	for _, node := range g.Nodes {
		switch op := node.Op.(type) {
		case graph.Linear:
			if node.Axis != g.Logits().Axis {
				inLayers += size(node)
			}
		case graph.Experts:
			inLayers += float64(3 * op.TopK * op.Inner.Width() * node.Axis.Width())
		case graph.Attend:
			values := node.Inputs[2]
			if linear, ok := values.Op.(graph.Linear); ok && linear.Rows.Total == values.Axis.Width() {
				layers, inValues = append(layers, values), inValues+size(values)
			}
		}
	}
	if inValues > mostShare*inLayers {
		return nil
	}
	return layers
}
