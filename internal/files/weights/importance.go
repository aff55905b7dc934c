package weights

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

const mostImportance = 1e6

// normsFeeding maps each matrix that multiplies the output of a norm to that norm's vectors.
func normsFeeding(g *graph.Graph) map[string][]graph.Tensor {
	norms := map[string][]graph.Tensor{}
	for _, node := range g.Nodes {
		for _, tensor := range node.Declare().Tensors {
			if tensor.Reads == nil {
				continue
			}
			if feeder := tensor.Reads.Declare(); feeder.Rule == graph.Moments {
				norms[tensor.Name] = feeder.Tensors
			}
		}
	}
	return norms
}

// ImportanceSources returns the vectors of the norm that steers the quantizing of a matrix, if one does.
func (m *Model) ImportanceSources(stacked Matrix) (vectors []autotp.Slice) {
	held := m.holding(stacked.Role, stacked.Parts[0])
	quantizes := (held.format == cpukernels.Int8 || held.format == cpukernels.Int4) && held.codes == nil
	if norm := m.norms[stacked.Parts[0].Tensor]; quantizes && len(norm) > 0 && norm[0].Use == graph.Factors {
		for _, vector := range norm {
			vectors = append(vectors, autotp.Entire(vector))
		}
	}
	return vectors
}

// describeInputs tells the quantizer what is known of a matrix's activations without running the
// model. Outlier channels come out of norms, and a norm's scale shows how large each channel tends to be.
func (m *Model) describeInputs(w *cpukernels.Weights, stacked Matrix) error {
	matrix, sources := stacked.Parts[0], m.ImportanceSources(stacked)
	if _, w.Outliers = m.norms[matrix.Tensor]; len(sources) == 0 {
		return nil
	}
	energy := make([]float32, matrix.Width)
	for _, source := range sources {
		vector, err := m.Vector(source)
		if err != nil {
			return err
		}
		for i, value := range vector {
			energy[i] += value * value
		}
	}
	typical := slices.Sorted(slices.Values(energy))[len(energy)/2]
	for i := range energy {
		// A small scale is no sign of a small channel: it often tames a large one.
		if ratio := energy[i] / typical; ratio > 1 {
			energy[i] = min(ratio, mostImportance)
		} else {
			energy[i] = 1
		}
	}
	w.Importance = energy[m.window(matrix).From:m.window(matrix).To]
	return nil
}
