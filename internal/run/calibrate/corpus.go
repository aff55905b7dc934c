package calibrate

import "slices"

// A corpus is the sequences that a calibration runs, and how much each of their tokens counts.
type corpus struct {
	sequences [][]int
	// weights are 1 on average, and opens marks the first token of each sequence.
	weights []float64
	opens   []bool
	// narrow marks a corpus without passages of the model's own.
	narrow bool
}

// textShare is how much the text counts beside the model's passages, whatever its length.
const textShare = 0.2

func newCorpus(windows, passages [][]int) corpus {
	c := corpus{sequences: slices.Concat(windows, passages), narrow: len(passages) == 0}
	total := len(slices.Concat(c.sequences...))
	add := func(sequences [][]int, share float64) {
		weight := share * float64(total) / float64(len(slices.Concat(sequences...)))
		for _, ids := range sequences {
			for i := range ids {
				c.weights, c.opens = append(c.weights, weight), append(c.opens, i == 0)
			}
		}
	}
	if c.narrow {
		add(windows, 1)
	} else {
		add(windows, textShare)
		add(passages, 1-textShare)
	}
	return c
}

// weight has the first tokens together count for an eighth of all others, as a model keeps its huge activations there and
// removes them again by a subtraction that has to be precise. Before attention they count for as much as all
// others, because every token reads their values.
func (c corpus) weight(token int, attended bool) float64 {
	each := float64(len(c.weights)) / float64(len(c.sequences))
	switch {
	case !c.opens[token]:
		return c.weights[token]
	case attended:
		return each
	}
	return each / 8
}
