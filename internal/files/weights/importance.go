package weights

import (
	"cmp"
	"math"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

const mostImportance = 1e6

// A feed is the output of a norm, which some matrices multiply.
type feed struct {
	vectors []graph.Tensor
	// readers are the first few of those matrices.
	readers []graph.Tensor
}

// feeds has the feed of each matrix that has one, by name.
func feeds(g *graph.Graph) map[string]*feed {
	const mostReaders = 6
	byMatrix, byNorm := map[string]*feed{}, map[*graph.Node]*feed{}
	for _, node := range g.Nodes {
		for _, tensor := range node.Declare().Tensors {
			if tensor.Reads == nil {
				continue
			}
			if norm := tensor.Reads.Declare(); norm.Rule == graph.Moments {
				f := cmp.Or(byNorm[tensor.Reads], &feed{vectors: norm.Tensors})
				if byMatrix[tensor.Name], byNorm[tensor.Reads] = f, f; len(f.readers) < mostReaders {
					f.readers = append(f.readers, tensor)
				}
			}
		}
	}
	return byMatrix
}

// ImportanceSources returns all that steers the quantizing of a matrix: the vectors of its norm and, for 4 bits,
// some rows of the matrices that read that norm.
func (m *Model) ImportanceSources(stacked Matrix) (sources []autotp.Slice) {
	const sampledRows = 256
	held, f := m.holding(stacked.Role, stacked.Parts[0]), m.feeds[stacked.Parts[0].Tensor]
	quantizes := (held.format == cpukernels.Int8 || held.format == cpukernels.Int4) && held.codes == nil
	if !quantizes || f == nil || len(f.vectors) == 0 || f.vectors[0].Use != graph.Factors {
		return nil
	}
	for _, vector := range f.vectors {
		sources = append(sources, autotp.Entire(vector))
	}
	for _, reader := range f.readers {
		if rows := reader.Outputs.Width(); held.format == cpukernels.Int4 && chanceShortfall(rows) < 1 && m.hasFloats(reader) {
			sources = append(sources, someRows(reader, spreadOver(rows, sampledRows)))
		}
	}
	return sources
}

// chanceShortfall is four standard errors of the mean square of so many normal numbers.
func chanceShortfall(count int) float32 { return float32(4 * math.Sqrt(2/float64(count))) }

// describeInputs tells the quantizer what is known of a matrix's activations without running the model.
func (m *Model) describeInputs(w *cpukernels.Weights, stacked Matrix) error {
	matrix, sources := stacked.Parts[0], m.ImportanceSources(stacked)
	f := m.feeds[matrix.Tensor]
	if w.Outliers = f != nil; len(sources) == 0 {
		return nil
	}
	// The experts of a layer all ask for the same.
	if last := m.lastImportance; last.feed != f || last.sources != len(sources) {
		importance, err := m.importance(sources[:len(f.vectors)], sources[len(f.vectors):], matrix.Width)
		if err != nil {
			return err
		}
		m.lastImportance = knownImportance{f, len(sources), importance}
	}
	w.Importance = m.lastImportance.values[m.window(matrix).From:m.window(matrix).To]
	return nil
}

type knownImportance struct {
	feed    *feed
	sources int
	values  []float32
}

// importance estimates the mean square of each input, where an ordinary one has 1. Outlier channels come out of
// norms, and a large scale shows some. A small scale is no sign of a small channel, as it often tames a large one.
// Training gives the others away: some matrix answers a large input with small weights.
func (m *Model) importance(vectors, samples []autotp.Slice, width int) ([]float32, error) {
	// More would leave a float too few digits for the rest of a group.
	const mostFromWeights = 1e4
	scales, smallness := make([]float32, width), slices.Repeat([]float32{1}, width)
	for _, source := range vectors {
		vector, err := m.Vector(source)
		if err != nil {
			return nil, err
		}
		addSquares(scales, vector)
	}
	for _, sample := range samples {
		squares := make([]float32, width)
		if err := m.eachRow(sample, func(row []float32) { addSquares(squares, row) }); err != nil {
			return nil, err
		}
		usual := median(squares)
		for i, square := range squares {
			if square > 0 && square < usual*(1-chanceShortfall(len(sample.Rows))) {
				smallness[i] = max(smallness[i], usual/square)
			}
		}
	}
	usual := median(scales)
	for i := range scales {
		if ratio := scales[i] / usual; ratio > 1 {
			scales[i] = min(ratio, mostImportance)
		} else {
			scales[i] = 1
		}
		scales[i] = max(scales[i], min(scales[i]*smallness[i]*smallness[i], mostFromWeights))
	}
	return scales, nil
}

func addSquares(sums, values []float32) {
	for i, value := range values {
		sums[i] += value * value
	}
}
