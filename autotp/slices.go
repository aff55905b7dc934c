package autotp

import "github.com/cleave/cleave/models/graph"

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

// Slices returns what a rank reads for an action: the weight and then the bias, where there is one and
// the rank applies it. For experts it returns the gate, up and down weights of each in turn.
func (p *Plan) Slices(action *Action, rank int) []Slice {
	if action.Kind != Compute {
		return nil
	}
	node, held := action.Node, p.Held(action, rank)
	switch op := node.Op.(type) {
	case graph.Embed:
		return []Slice{matrix(op.Weight, op.Over, node.Axis, p.Features(op.Over, rank), held)}
	case graph.Linear:
		weight := matrix(op.Weight, node.Axis, node.Inputs[0].Axis, held, p.Held(action.Inputs[0], rank))
		weight.Height, weight.Rows, weight.Transposed = op.Rows.Total, storedRuns(op.Rows, weight.Rows[0]), op.Transposed
		if op.Bias == "" || action.Placement == Partial && rank > 0 {
			return []Slice{weight}
		}
		return []Slice{weight, {Tensor: op.Bias, Height: weight.Height, Rows: weight.Rows}}
	case graph.Norm:
		vector := Slice{Height: node.Axis.Width(), Rows: []Range{held}}
		if op.PerUnit {
			vector = Slice{Height: node.Axis.Unit, Rows: []Range{{0, node.Axis.Unit}}}
		}
		var vectors []Slice
		for _, vector.Tensor = range []string{op.Weight, op.Bias} {
			if vector.Tensor != "" {
				vectors = append(vectors, vector)
			}
		}
		return vectors
	case graph.Experts:
		var matrices []Slice
		inputs, inner := p.Held(action.Inputs[0], rank), p.Features(op.Inner, rank)
		summed := inner
		if action.GathersInner() {
			summed = Range{0, op.Inner.Width()}
		}
		for _, e := range op.List {
			matrices = append(matrices, matrix(e.Gate, op.Inner, node.Axis, inner, inputs),
				matrix(e.Up, op.Inner, node.Axis, inner, inputs), matrix(e.Down, node.Axis, op.Inner, held, summed))
		}
		return matrices
	}
	return nil
}

func matrix(tensor string, out, in *graph.Axis, rows, columns Range) Slice {
	return Slice{Tensor: tensor, Height: out.Width(), Width: in.Width(), Rows: []Range{rows}, Columns: columns}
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
