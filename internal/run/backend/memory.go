package backend

import (
	"github.com/cleave/cleave/cpukernels"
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

// OnHost returns the host's copy of a vector, which is empty for none.
func (m *Memory) OnHost(v code.Vector) []float32 { return m.Vector(v).OnHost().Row(0) }

// Router returns that of an instruction, with its vectors.
func (m *Memory) Router(route code.Route) cpukernels.Router {
	route.Router.Bias, route.Router.Scales = m.OnHost(route.Bias), m.OnHost(route.Scales)
	return route.Router
}
