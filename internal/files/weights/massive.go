package weights

import (
	"cmp"
	"math"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

// protectMassive gives 8 bits to the last layers of the MLPs that make or remove a model's huge activations, as far as
// mostShare allows. In 4 bits, their errors are multiplied by thousands.
//
// Such an MLP has a unit with unusually long rows in its first layers, and one unusually large weight in its last.
// That weight writes to a channel which all norms then scale down, so only a few rows have to be read.
func (m *Model) protectMassive() {
	// In five models that were looked at, the MLPs with such activations scored 200 to 8,000, and the others up to 180.
	const leastScore = 200
	var layers []*graph.Node
	scores, channels := map[*graph.Node]float64{}, m.tamedChannels()
	for _, node := range m.Graph.Nodes {
		if score := m.massiveness(node, channels); score >= leastScore {
			layers, scores[node] = append(layers, node), score
		}
	}
	slices.SortStableFunc(layers, func(a, b *graph.Node) int { return cmp.Compare(scores[b], scores[a]) })
	room := mostShare * layerWeights(m.Graph)
	for _, layer := range layers {
		if room -= weightsPerToken(layer.Declare()); room >= 0 {
			m.roles[layer] = Sensitive
		}
	}
}

// tamedChannels returns the hidden features that the norms' scales shrink most. What cannot be read is left for loading to report.
func (m *Model) tamedChannels() []int {
	const count = 8
	hidden := m.Graph.Nodes[0].Axis
	logs := make([]float64, hidden.Width())
	for _, node := range m.Graph.Nodes {
		if norm := node.Declare(); norm.Rule == graph.Moments && node.Axis == hidden && len(norm.Tensors) > 0 && norm.Tensors[0].Use == graph.Factors {
			scales, _ := m.Vector(autotp.Entire(norm.Tensors[0]))
			for i, scale := range scales {
				logs[i] += math.Log(math.Abs(float64(scale)) + 1e-4)
			}
		}
	}
	return largest(logs, count, -1)
}

// largest returns the indices of the values that are largest once multiplied by a sign.
func largest(values []float64, count int, sign float64) (indices []int) {
	for i, value := range values {
		at := len(indices)
		for at > 0 && sign*value > sign*values[indices[at-1]] {
			at--
		}
		indices = slices.Insert(indices, at, i)
		indices = indices[:min(len(indices), count)]
	}
	return indices
}

// massiveness is how many times more than is usual one unit of an MLP can write to one of the channels. It is 0
// for any node but the last layer of an MLP of floats.
func (m *Model) massiveness(node *graph.Node, channels []int) (score float64) {
	const candidates = 16
	declared := node.Declare()
	if declared.Rule != graph.Projection || node.Axis != m.Graph.Nodes[0].Axis || !node.Inputs[0].Declare().Activates || !m.hasFloats(declared.Tensors[0]) {
		return 0
	}
	narrowing := declared.Tensors[0]
	peaks := make([]float64, narrowing.Inputs.Width())
	if m.eachRow(someRows(narrowing, channels), func(row []float32) {
		for i, weight := range row {
			peaks[i] = max(peaks[i], math.Abs(float64(weight)))
		}
	}) != nil {
		return 0
	}
	units := largest(peaks, candidates, 1)
	gains := slices.Repeat([]float64{math.Sqrt(float64(len(peaks)))}, len(units))
	for _, widening := range node.Inputs[0].Inputs {
		layer := widening.Declare()
		if layer.Rule != graph.Projection || !m.hasFloats(layer.Tensors[0]) {
			return 0
		}
		usual := m.usualLength(layer.Tensors[0])
		for i, length := range m.lengths(layer.Tensors[0], units) {
			gains[i] *= length / usual
		}
	}
	usual := m.usualLength(narrowing)
	for i, unit := range units {
		score = max(score, gains[i]*peaks[unit]/usual)
	}
	return score
}

// lengths returns those of some rows, and zeros if they cannot be read.
func (m *Model) lengths(matrix graph.Tensor, outputs []int) []float64 {
	lengths, next := make([]float64, len(outputs)), 0
	_ = m.eachRow(someRows(matrix, outputs), func(row []float32) {
		for _, weight := range row {
			lengths[next] += float64(weight) * float64(weight)
		}
		lengths[next], next = math.Sqrt(lengths[next]), next+1
	})
	return lengths
}

// usualLength is NaN where most rows are zeros, so that no score comes of it.
func (m *Model) usualLength(matrix graph.Tensor) float64 {
	const samples = 16
	return cmp.Or(median(m.lengths(matrix, spreadOver(matrix.Outputs.Width(), samples))), math.NaN())
}
