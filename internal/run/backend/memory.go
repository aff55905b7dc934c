package backend

import (
	"github.com/cleave/cleave/internal/run/code"
)

// Memory is what the indices of a listing stand for on one device.
type Memory struct {
	Listing *code.Listing
	// Blocks are the listing's Buffers.
	Blocks []*Block
	// Matrices are followed by those of the detours.
	Matrices []Matrix
	Vectors  []Rows
	// Routes are those of the latest code.Route.
	Routes *Routes
}

// Picks is that of a value's buffer.
func (m *Memory) Picks(v code.Value) int { return m.Listing.Buffers[v.Buffer-1].Picks }

// Rows returns a value's rows for some tokens, or the zero Rows for no value.
func (m *Memory) Rows(v code.Value, tokens int) Rows {
	if v.Buffer == 0 {
		return Rows{}
	}
	return Rows{m.Blocks[v.Buffer-1], v.Offset, tokens * max(m.Picks(v), 1), v.Width, m.Listing.Buffers[v.Buffer-1].Stride}
}

// Vector returns the zero Rows for no vector.
func (m *Memory) Vector(v code.Vector) Rows {
	if v == 0 {
		return Rows{}
	}
	return m.Vectors[v-1]
}

// EachPart takes a grouped product apart. With pick, row i of y comes from row pick[i] of x.
func (m *Memory) EachPart(p code.Product, tokens int, multiply func(y, x Rows, matrix Matrix, pick []int32)) {
	for _, part := range p.Parts {
		matrix := m.Matrices[part.Matrix]
		y, x := m.Rows(p.Y.Columns(part.Column, matrix.Outputs()), tokens), m.Rows(p.X, tokens)
		if m.Picks(p.Y) == 0 {
			multiply(y, x, matrix, nil)
		} else if from, to := m.Routes.Run(part.Run); from < to && m.Picks(p.X) == 0 {
			multiply(y.Slice(from, to), x, matrix, m.Routes.Tokens[from:to])
		} else if from < to {
			multiply(y.Slice(from, to), x.Slice(from, to), matrix, nil)
		}
	}
}

// EachRun takes a code.Combine apart: add adds weights[i] times row i of x to the row of tokens[i].
func (m *Memory) EachRun(x Rows, add func(tokens []int32, x Rows, weights []float32)) {
	for run := range len(m.Routes.Starts) - 1 {
		if from, to := m.Routes.Run(run); from < to {
			add(m.Routes.Tokens[from:to], x.Slice(from, to), m.Routes.Weights[from:to])
		}
	}
}
