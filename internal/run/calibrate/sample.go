package calibrate

import (
	"math"
	"slices"

	"github.com/cleave/cleave/cpukernels"
)

// A sample is some rows of activations.
type sample struct {
	x    cpukernels.Rows
	rows []weightedRow
	// narrow marks rows that all come from one text.
	narrow bool
}

type weightedRow struct {
	row    int
	weight float64
	// sink marks a token on which attention may rest. A few of its channels can dwarf all others.
	sink bool
}

// meanSquares has a zero for each input that only fills the last group.
func (s sample) meanSquares(inputs int) []float64 {
	squares := make([]float64, inputs)
	for _, r := range s.rows {
		weight := r.weight / float64(len(s.rows))
		for i, value := range s.x.Row(r.row) {
			squares[i] += float64(value) * float64(value) * weight
		}
	}
	return squares
}

// stressSinks finds the sinks that open no sequence, such as its first comma, and weights them up. Their huge channels
// make a norm shrink all others, so their values are tiny, and any error in those reaches every later token.
func (s sample) stressSinks() {
	const leastOfSink, most = 16, 300
	inverses, sizes := s.meanSquares(s.x.Width), make([]float64, len(s.rows))
	for i, square := range inverses {
		if square > 0 {
			inverses[i] = 1 / math.Sqrt(square)
		}
	}
	for t, r := range s.rows {
		for i, value := range s.x.Row(r.row) {
			sizes[t] += math.Abs(float64(value)) * inverses[i]
		}
	}
	usual := slices.Sorted(slices.Values(sizes))[len(sizes)/2]
	for t, size := range sizes {
		if r, by := &s.rows[t], usual*usual/(size*size); by >= leastOfSink && !r.sink {
			r.weight, r.sink = r.weight*min(by, most), true
		}
	}
}

// damping is the share of a usual input's mean square by which each one's is raised. It stands for what the inputs
// will not have in common in other texts, which is more with few rows for each input.
func (s sample) damping() float64 {
	share := 0.2 + 4*float64(s.x.Width)/float64(len(s.rows)+s.x.Width/4)
	if s.narrow {
		share++
	}
	return share
}
