package weights

import (
	"slices"

	"github.com/cleave/cleave/models/graph"
)

// A Role says how much precision a matrix needs.
type Role int

// The roles.
const (
	// Layer is the bulk of the weights.
	Layer Role = iota
	// Vocabulary is the embedding and the head, and Sensitive the layers that cheapValueLayers, gateLayers,
	// outermostLayers and protectMassive pick. Both keep 8 bits beside int4 layers.
	Vocabulary
	Sensitive
	// Small is a router, a table of positions or a score's layer, which is never quantized.
	Small
	// Folded is the expansion of a latent. It is held as floats, as it is multiplied from both sides.
	Folded
)

// Role returns the role of a node's matrices.
func (m *Model) Role(node *graph.Node) Role { return m.roles[node] }

func roles(g *graph.Graph, precision Precision) map[*graph.Node]Role {
	roles, vocabulary := map[*graph.Node]Role{}, g.Vocabulary()
	for _, node := range g.Nodes {
		declared := node.Declare()
		if declared.Router != nil {
			roles[declared.Router] = Small
			continue
		}
		for _, tensor := range declared.Tensors {
			if tensor.Use == graph.PositionTable || g.Gives == graph.GivesScore && node == g.Logits() {
				roles[node] = Small
			} else if tensor.Use == graph.ByHead {
				roles[node] = Folded
			} else if tensor.Use == graph.TokenTable || tensor.Outputs == vocabulary {
				roles[node] = Vocabulary
			}
		}
	}
	if precision.DType == "int4" {
		for _, layer := range append(cheapValueLayers(g), gateLayers(g)...) {
			roles[layer] = Sensitive
		}
		if precision.Calibrated {
			for _, layer := range outermostLayers(g, roles) {
				roles[layer] = Sensitive
			}
		}
	}
	return roles
}

// mostShare is the part of the layers' weights that can have 8 bits for an eighth of a bit more on average.
const mostShare = 1.0 / 30

// hasOwnTensor reports whether a node is a linear layer that can be stored apart from all others.
func hasOwnTensor(node *graph.Node) bool {
	layer := node.Declare()
	return layer.Rule == graph.Projection && layer.Tensors[0].Rows.Total == node.Axis.Width()
}

// valueLayers returns the layers that give attention its values, unless they share a tensor with others.
func valueLayers(g *graph.Graph) (layers []*graph.Node) {
	for _, node := range g.Nodes {
		if values := node.Declare().Values; values != nil && hasOwnTensor(values) {
			layers = append(layers, values)
		}
	}
	return layers
}

// cheapValueLayers returns all value layers, if they are within mostShare. In SmolLM2-135M they are 3% of the
// weights and cause over a quarter of int4's loss.
func cheapValueLayers(g *graph.Graph) []*graph.Node {
	layers, inValues := valueLayers(g), 0.0
	for _, layer := range layers {
		inValues += weightsPerToken(layer.Declare())
	}
	if inValues > mostShare*layerWeights(g) {
		return nil
	}
	return layers
}

// outermostLayers returns, of the bulk, the last two linear layers and then the first value layers, up to 3% of the weights.
// Once calibrated, these lose two to three times as much as others of their size.
func outermostLayers(g *graph.Graph, roles map[*graph.Node]Role) (layers []*graph.Node) {
	var linear []*graph.Node
	for _, node := range slices.Backward(g.Nodes) {
		if node.Declare().Rule == graph.Projection && roles[node] == Layer && len(linear) < 2 {
			linear = append(linear, node)
		}
	}
	room := 0.03 * layerWeights(g)
	for _, layer := range append(linear, valueLayers(g)...) {
		if size := weightsPerToken(layer.Declare()); size <= room && hasOwnTensor(layer) && roles[layer] == Layer {
			layers, room = append(layers, layer), room-size
		}
	}
	return layers
}

// gateLayers returns the layers of which one output scales a whole head, unless they share a tensor with others.
func gateLayers(g *graph.Graph) (layers []*graph.Node) {
	rows := map[string]int{}
	for _, node := range g.Nodes {
		for _, gate := range node.Declare().Gates {
			if gate.Declare().Activates {
				gate = gate.Inputs[0]
			}
			if layer := gate.Declare(); layer.Rule == graph.Projection {
				layers = append(layers, gate)
				rows[layer.Tensors[0].Name] += gate.Axis.Width()
			}
		}
	}
	return slices.DeleteFunc(layers, func(layer *graph.Node) bool {
		weight := layer.Declare().Tensors[0]
		return rows[weight.Name] < weight.Rows.Total
	})
}

// layerWeights is weightsPerToken for all of a model but its head.
func layerWeights(g *graph.Graph) (count float64) {
	vocabulary := g.Vocabulary()
	for _, node := range g.Nodes {
		if node.Axis != vocabulary {
			count += weightsPerToken(node.Declare())
		}
	}
	return count
}

// weightsPerToken counts those that multiply a token's activations.
func weightsPerToken(declared graph.Declaration) (count float64) {
	for _, tensor := range declared.Tensors {
		if tensor.Use == graph.Multiplied {
			count += float64(tensor.Outputs.Width() * tensor.Inputs.Width())
		}
	}
	if declared.Router != nil {
		return count / float64(declared.Router.Axis.Width()) * float64(declared.Picks)
	}
	return count
}
