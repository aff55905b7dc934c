package backend

import (
	"math"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/code"
)

// Routes sort the tokens of a step by the experts that they chose.
type Routes struct {
	// Starts has the first row of each expert's run, and then the number of rows.
	Starts []int32
	// Tokens and Weights are by row.
	Tokens  []int32
	Weights []float32
}

// Run returns an expert's rows.
func (r *Routes) Run(expert int) (from, to int) {
	return int(r.Starts[expert]), int(r.Starts[expert+1])
}

// Choose carries out a code.Route.
func (r *Routes) Choose(logits cpukernels.Rows, how code.Route) {
	tokens, weights, shares := make([][]int32, logits.Width), make([][]float32, logits.Width), make([]float64, logits.Width)
	for row := range logits.Count {
		largest, total := slices.Max(logits.Row(row)), 0.0
		for expert, logit := range logits.Row(row) {
			shares[expert] = math.Exp(float64(logit - largest))
			total += shares[expert]
		}
		chosen, chosenTotal := make([]int, 0, how.Picks), 0.0
		for range how.Picks {
			best := -1
			for expert, share := range shares {
				if (best < 0 || share > shares[best]) && !slices.Contains(chosen, expert) {
					best = expert
				}
			}
			chosen, chosenTotal = append(chosen, best), chosenTotal+shares[best]
		}
		if how.Renormalize {
			total = chosenTotal
		}
		for _, expert := range chosen {
			tokens[expert], weights[expert] = append(tokens[expert], int32(row)), append(weights[expert], float32(shares[expert]/total))
		}
	}
	r.Starts, r.Tokens, r.Weights = append(r.Starts[:0], 0), r.Tokens[:0], r.Weights[:0]
	for expert := range tokens {
		r.Tokens, r.Weights = append(r.Tokens, tokens[expert]...), append(r.Weights, weights[expert]...)
		r.Starts = append(r.Starts, int32(len(r.Tokens)))
	}
}
