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
	// Taps, unless 0, marks a vector that is stored [Height/Taps, 1, Taps]. Plus is added to a vector's numbers.
	Taps int
	Plus float32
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
// tensors. Only rank 0 gets a bias that is added to a partial sum. A mixture keeps the places of all its
// tensors, and a slice is empty where it is another rank's to add or another team's to hold.
func (p *Plan) Slices(action *Action, rank int) []Slice {
	if action.Kind != Compute {
		return nil
	}
	var all []Slice
	declared, held := action.Node.Declare(), p.Experts(action, rank)
	first := rank%(p.Ranks/max(p.teams[declared.Over], 1)) == 0
	for i, tensor := range declared.Tensors {
		slice := p.slice(tensor, action, rank)
		anothers := tensor.Use == graph.Addends && tensor.Outputs == action.Node.Axis && action.Placement == Partial && !first
		if declared.Rule == graph.Mixture && tensor.Use != graph.Settings {
			switch expert := i / declared.PerExpert; {
			case !anothers && expert >= held.From && expert < held.To:
			case tensor.Inputs == declared.Over:
				slice.Columns = Range{}
			default:
				slice.Rows = []Range{{}}
			}
		} else if anothers {
			continue
		}
		all = append(all, slice)
	}
	return all
}

func (p *Plan) slice(tensor graph.Tensor, action *Action, rank int) Slice {
	slice, outputs := Entire(tensor), p.Features(tensor.Outputs, rank)
	if tensor.PerUnit {
		return slice
	}
	if tensor.PerHead {
		outputs = p.Share(tensor.Outputs, rank)
	} else if tensor.Outputs == action.Node.Axis && action.Placement == Whole {
		outputs = Range{0, tensor.Outputs.Width()}
	}
	if slice.Rows = []Range{outputs}; tensor.Rows.Total > 0 {
		slice.Rows = storedRuns(tensor.Rows, outputs)
	}
	for i, run := range slice.Rows {
		slice.Rows[i] = run.times(max(tensor.Taps, 1))
	}
	if tensor.Inputs != nil && !p.deterministic {
		slice.Columns = p.Features(tensor.Inputs, rank)
	}
	return slice
}

// Entire returns all of a stored tensor, with the rows that other layers take of it.
func Entire(tensor graph.Tensor) Slice {
	slice := Slice{Tensor: tensor.Name, Transposed: tensor.Transposed, Taps: tensor.Taps, Plus: tensor.Plus}
	switch {
	case tensor.PerUnit:
		slice.Height = tensor.Outputs.Unit
	case tensor.PerHead:
		slice.Height = tensor.Outputs.Size
	default:
		slice.Height = cmp.Or(tensor.Rows.Total, tensor.Outputs.Width()) * max(tensor.Taps, 1)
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
