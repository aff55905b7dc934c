package autotp

import (
	"cmp"

	"github.com/cleave/cleave/models/graph"
)

// A Slice is the part of a tensor that a rank reads. A matrix is [Height, Width] with its outputs
// as rows, and a vector has a Width of 0.
type Slice struct {
	Tensor        string
	Height, Width int
	// Transposed marks a matrix stored [Width, Height].
	Transposed bool
	// Rows are runs of stored rows, in the order in which the rank uses them.
	Rows    []Range
	Columns Range
}

// RowCount is the number of rows in the slice.
func (s Slice) RowCount() int {
	count := 0
	for _, run := range s.Rows {
		count += run.Len()
	}
	return count
}

// Slices returns what a rank reads for an action, in the order in which its operation declares the
// tensors. Only rank 0 gets a bias that is added to a partial sum. Of another team's experts, a rank has an
// empty share of the inner axis.
func (p *Plan) Slices(action *Action, rank int) []Slice {
	if action.Kind != Compute {
		return nil
	}
	var all []Slice
	declared := action.Node.Declare()
	for _, tensor := range declared.Tensors {
		if tensor.Use != graph.Addends || action.Placement != Partial || rank == 0 {
			all = append(all, p.slice(tensor, action, rank))
		}
	}
	if p.teams[declared.Over] > 1 {
		held, each := p.Experts(action, rank), len(all)/declared.Router.Axis.Width()
		for i, tensor := range declared.Tensors {
			if expert := i / each; expert >= held.From && expert < held.To {
				continue
			} else if tensor.Outputs == declared.Over {
				all[i].Rows = []Range{{}}
			} else {
				all[i].Columns = Range{}
			}
		}
	}
	return all
}

func (p *Plan) slice(tensor graph.Tensor, action *Action, rank int) Slice {
	slice, outputs := Entire(tensor), p.Features(tensor.Outputs, rank)
	if tensor.PerUnit {
		return slice
	}
	if tensor.Outputs == action.Node.Axis && action.Placement == Whole {
		outputs = Range{0, tensor.Outputs.Width()}
	}
	if slice.Rows = []Range{outputs}; tensor.Rows.Total > 0 {
		slice.Rows = storedRuns(tensor.Rows, outputs)
	}
	if tensor.Inputs != nil && !p.deterministic {
		slice.Columns = p.Features(tensor.Inputs, rank)
	}
	return slice
}

// Entire returns all of a stored tensor, with the rows that other layers take of it.
func Entire(tensor graph.Tensor) Slice {
	slice := Slice{Tensor: tensor.Name, Height: cmp.Or(tensor.Rows.Total, tensor.Outputs.Width()), Transposed: tensor.Transposed}
	if tensor.PerUnit {
		slice.Height = tensor.Outputs.Unit
	}
	if tensor.Inputs != nil {
		slice.Width = tensor.Inputs.Width()
	}
	slice.Rows, slice.Columns = []Range{{0, slice.Height}}, Range{0, slice.Width}
	return slice
}

func storedRuns(rows graph.Rows, outputs Range) []Range {
	var runs []Range
	for i := outputs.From; i < outputs.To; {
		count := min(rows.Run-i%rows.Run, outputs.To-i)
		runs = append(runs, Range{rows.At(i), rows.At(i) + count})
		i += count
	}
	return runs
}
