package program

import (
	"math"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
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

// A mixture runs each chosen expert once, on all the tokens that chose it.
type mixture struct {
	*Program
	routes
	experts [][]*product
	fn      cpukernels.Activation
	x, y    value
	// The rest is scratch. gathered and widths are set where the down layers need all of hidden.
	gateAndUp, hidden, gathered, out value
	widths                           []int
}

func (c *compiler) mixture(action *autotp.Action, op graph.Experts) {
	b, router, count := c.Program, c.input(action, 1), len(op.List)
	m := &mixture{Program: b, experts: c.experts[action], fn: activations[op.Fn], x: c.input(action, 0), y: c.result(action)}
	m.routes = routes{rows: make([][]int32, count), weights: make([][]float32, count), shares: make([]float64, count)}
	inner := c.plan.Features(op.Inner, c.rank).Len()
	m.gateAndUp, m.hidden, m.out = c.buffers.take(2*inner, 1), c.buffers.take(inner, 1), c.buffers.take(m.y.width, 1)
	run := m.run
	if action.GathersInner() {
		run, m.widths, m.gathered = m.runGathering, c.ownedWidths(op.Inner), c.buffers.takeStrided(op.Inner.Width(), op.Inner.Width(), 0)
		m.hidden.shared, m.gathered.shared = true, true
	}
	m.gateAndUp.readers, m.hidden.readers, m.out.readers = 0, 0, 0
	router.shared = true
	c.emitFallible(backend.Other, func() error {
		b.device.Clear(b.rows(m.y))
		err := b.device.Fetch(b.rows(router))
		if err == nil {
			m.choose(b.rows(router).OnHost(), op)
		}
		return err
	})
	c.emitFallible(backend.Products, run)
}

func (m *mixture) run() error {
	for expert := range m.experts {
		m.widen(expert, m.hidden)
		m.addOutput(expert, m.hidden)
	}
	return nil
}

// runGathering serves as many experts with one all-gather as fit the buffers.
func (m *mixture) runGathering() error {
	for next := 0; next < len(m.experts); {
		first, rows := next, 0
		for ; next < len(m.experts) && rows+len(m.routes.rows[next]) <= backend.MaxTokens; next++ {
			rows += m.widen(next, m.hidden.fromRow(rows))
		}
		if err := m.gather(m.gathered.rows(rows), m.hidden.rows(rows), m.widths); err != nil {
			return err
		}
		for expert, row := first, 0; expert < next; expert++ {
			row += m.addOutput(expert, m.gathered.fromRow(row))
		}
	}
	return nil
}

// widen sets hidden to an expert's inner activations, and returns the number of its tokens.
func (m *mixture) widen(expert int, hidden value) int {
	products, rows := m.experts[expert], m.routes.rows[expert]
	n, x := len(rows), m.x.rows(m.count)
	if n == 0 {
		return 0
	}
	gate, up := value{m.gateAndUp.buffer, 0, hidden.width}, value{m.gateAndUp.buffer, hidden.width, hidden.width}
	if len(products) == 2 {
		m.multiply(m.gateAndUp.rows(n), x, products[0], rows)
	} else {
		up = hidden
		m.multiply(gate.rows(n), x, products[0], rows)
		m.multiply(up.rows(n), x, products[1], rows)
	}
	m.device.Activate(hidden.rows(n), gate.rows(n), up.rows(n), m.fn)
	return n
}

// addOutput adds what an expert makes of its inner activations to y, and returns the number of its tokens.
func (m *mixture) addOutput(expert int, hidden value) int {
	products, rows := m.experts[expert], m.routes.rows[expert]
	n := len(rows)
	if n > 0 {
		m.multiply(m.out.rows(n), hidden.rows(n), products[len(products)-1], nil)
		m.device.AddToRows(m.y.rows(m.count), rows, m.out.rows(n), m.weights[expert])
	}
	return n
}
