package cpu

import (
	"math"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
	"github.com/cleave/cleave/models/graph"
)

// routes groups the tokens of a step by the experts that they chose.
type routes struct {
	// rows and weights are by expert.
	rows    [][]int32
	weights [][]float32
	// shares and chosen are scratch for one token.
	shares []float64
	chosen []int
}

func (r *routes) choose(logits cpukernels.Rows, op graph.Experts) {
	for expert := range r.rows {
		r.rows[expert], r.weights[expert] = r.rows[expert][:0], r.weights[expert][:0]
	}
	for row := range logits.Count {
		largest, total := slices.Max(logits.Row(row)), 0.0
		for expert, logit := range logits.Row(row) {
			r.shares[expert] = math.Exp(float64(logit - largest))
			total += r.shares[expert]
		}
		r.chosen = r.chosen[:0]
		chosenTotal := 0.0
		for range op.TopK {
			best := -1
			for expert, share := range r.shares {
				if (best < 0 || share > r.shares[best]) && !slices.Contains(r.chosen, expert) {
					best = expert
				}
			}
			r.chosen, chosenTotal = append(r.chosen, best), chosenTotal+r.shares[best]
		}
		if op.Renormalize {
			total = chosenTotal
		}
		for _, expert := range r.chosen {
			r.rows[expert] = append(r.rows[expert], int32(row))
			r.weights[expert] = append(r.weights[expert], float32(r.shares[expert]/total))
		}
	}
}

// mixture runs each chosen expert once, on all the tokens that chose it.
func (c *compiler) mixture(step *autotp.Step, op graph.Experts) {
	b, experts, fn := c.Backend, c.experts[step], activations[op.Fn]
	x, router, y := c.input(step, 0), c.input(step, 1), c.result(step)
	inner := c.plan.Features(op.Inner, c.rank).Len()
	gateAndUp, hidden, out := c.buffers.take(2*inner, 1), c.buffers.take(inner, 1), c.buffers.take(y.width, 1)
	gateAndUp.readers, hidden.readers, out.readers = 0, 0, 0

	r := routes{rows: make([][]int32, len(experts)), weights: make([][]float32, len(experts)), shares: make([]float64, len(experts))}
	c.emit(backend.Other, func() {
		r.choose(b.rows(router), op)
		clear(y.data[:b.count*y.stride])
	})
	c.emit(backend.Products, func() {
		for i, products := range experts {
			rows, n := r.rows[i], len(r.rows[i])
			if n == 0 {
				continue
			}
			gate, up := value{gateAndUp.buffer, 0, inner}, value{gateAndUp.buffer, inner, inner}
			if len(products) == 2 {
				b.multiply(gateAndUp.rows(n), b.rows(x), products[0], rows)
			} else {
				up = hidden
				b.multiply(gate.rows(n), b.rows(x), products[0], rows)
				b.multiply(up.rows(n), b.rows(x), products[1], rows)
			}
			b.pool.Activate(hidden.rows(n), gate.rows(n), up.rows(n), fn)
			b.multiply(out.rows(n), hidden.rows(n), products[len(products)-1], nil)
			b.pool.AddToRows(b.rows(y), rows, out.rows(n), r.weights[i])
		}
	})
}
