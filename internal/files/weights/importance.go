package weights

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

const mostImportance = 1e6

// normsFeeding maps each matrix that multiplies the output of a norm to that norm.
func normsFeeding(g *graph.Graph) map[string]graph.Norm {
	norms := map[string]graph.Norm{}
	for _, node := range g.Nodes {
		if len(node.Inputs) == 0 {
			continue
		}
		norm, ok := node.Inputs[0].Op.(graph.Norm)
		if !ok || norm.PerUnit {
			continue
		}
		switch op := node.Op.(type) {
		case graph.Linear:
			norms[op.Weight] = norm
		case graph.Experts:
			for _, expert := range op.List {
				norms[expert.Gate], norms[expert.Up] = norm, norm
			}
		}
	}
	return norms
}

func (m *Model) normFeeding(stacked Matrix) (graph.Norm, bool) {
	if m.norms == nil {
		m.norms = normsFeeding(m.Graph)
	}
	norm, normed := m.norms[stacked.Parts[0].Tensor]
	return norm, normed
}

// ImportanceSources returns the vectors of the norm that steers the quantizing of a matrix, if one does.
func (m *Model) ImportanceSources(stacked Matrix) (vectors []autotp.Slice) {
	matrix := stacked.Parts[0]
	held := m.holding(stacked.Role, matrix)
	quantizes := (held.format == cpukernels.Int8 || held.format == cpukernels.Int4) && held.codes == nil
	if norm, _ := m.normFeeding(stacked); quantizes && norm.Weight != "" {
		for _, name := range []string{norm.Weight, norm.Bias} {
			if name != "" {
				vectors = append(vectors, autotp.Slice{Tensor: name, Height: matrix.Width, Rows: []autotp.Range{{To: matrix.Width}}})
			}
		}
	}
	return vectors
}

// describeInputs tells the quantizer what is known of a matrix's activations without running the
// model. Outlier channels come out of norms, and a norm's scale shows how large each channel tends to be.
func (m *Model) describeInputs(w *cpukernels.Weights, stacked Matrix) error {
	matrix, sources := stacked.Parts[0], m.ImportanceSources(stacked)
	if _, w.Outliers = m.normFeeding(stacked); len(sources) == 0 {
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
