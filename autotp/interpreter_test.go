package autotp_test

import (
	"cmp"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

// A plain interpreter. It runs a graph as it stands, from the operations' own fields, or a plan with
// nothing but what the plan gives each rank.

var tokens = []int{3, 0, 7, 5}

// A matrix is a list of rows. A value has one row a token, and a vector one element a row.
type matrix [][]float64

func fill(rows, columns int, at func(row, column int) float64) matrix {
	m := make(matrix, rows)
	for row := range m {
		for column := range columns {
			m[row] = append(m[row], at(row, column))
		}
	}
	return m
}

func (m matrix) each(at func(row, column int) float64) matrix { return fill(len(m), len(m[0]), at) }

func (m matrix) columns(r autotp.Range) matrix {
	return fill(len(m), r.Len(), func(row, column int) float64 { return m[row][r.From+column] })
}

func stored(tensor string, row, column int) float64 {
	return rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(tensor))), uint64(row<<20+column))).Float64() - 0.5
}

func dot(a, b []float64) (sum float64) {
	if len(a) != len(b) {
		panic("operands of different lengths")
	}
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func times(x, w matrix) matrix {
	return fill(len(x), len(w), func(token, output int) float64 { return dot(x[token], w[output]) })
}

// A part is what one rank has for one node.
type part struct {
	inputs  []matrix
	tensors map[string]matrix
	// firstRow is that of a table, and firstHead and firstKV count from the model's first head.
	firstRow, firstHead, firstKV int
	// row is all that a norm takes its moments from, and inner all that an expert's down layer reads.
	row   matrix
	inner func(graph.Expert) matrix
}

func (p part) widen(e graph.Expert) matrix {
	gate, up := times(p.inputs[0], p.tensors[e.Gate]), times(p.inputs[0], p.tensors[e.Up])
	return gate.each(func(t, i int) float64 { return math.Tanh(gate[t][i]) * up[t][i] })
}

// element is that of a vector, or the given number if the rank has no such vector.
func (p part) element(vector string, i int, absent float64) float64 {
	if v, ok := p.tensors[vector]; ok {
		return v[i][0]
	}
	return absent
}

func (p part) compute(node *graph.Node) matrix {
	var x matrix
	if len(p.inputs) > 0 {
		x = p.inputs[0]
	}
	switch op := node.Op.(type) {
	case graph.Embed:
		return fill(len(tokens), node.Axis.Width(), func(t, i int) float64 {
			row := tokens[t]
			if op.ByPosition {
				row = t + op.Offset
			}
			if row -= p.firstRow; row >= 0 && row < len(p.tensors[op.Weight]) {
				return p.tensors[op.Weight][row][i]
			}
			return 0
		})
	case graph.Linear:
		y := times(x, p.tensors[op.Weight])
		return y.each(func(t, i int) float64 { return y[t][i] + p.element(op.Bias, i, 0) })
	case graph.Norm:
		return x.each(func(t, i int) float64 { return p.normalize(op, node.Axis.Unit, t, i) })
	case graph.Rope:
		return x.each(func(t, i int) float64 {
			sin, cos := math.Sincos(float64(t) * float64(op.Frequencies[0]))
			if at := i % node.Axis.Unit; at < 2 {
				return cos*x[t][i] + float64(2*at-1)*sin*x[t][i+1-2*at]
			}
			return x[t][i]
		})
	case graph.Attend:
		return x.each(func(t, i int) float64 { return p.attend(op, node, t, i) })
	case graph.Act:
		return x.each(func(t, i int) float64 {
			if len(p.inputs) == 2 {
				return math.Tanh(x[t][i]) * p.inputs[1][t][i]
			}
			return math.Tanh(x[t][i])
		})
	case graph.Add:
		return sum(p.inputs)
	case graph.Scale:
		return x.each(func(t, i int) float64 { return op.By * x[t][i] })
	case graph.Clamp:
		return x.each(func(t, i int) float64 { return min(max(x[t][i], -op.Limit), op.Limit) })
	case graph.Experts:
		var outputs []matrix
		for expert, e := range op.List {
			y := times(p.inner(e), p.tensors[e.Down])
			outputs = append(outputs, y.each(func(t, i int) float64 { return y[t][i] * routed(op, p.inputs[1][t], expert) }))
		}
		return sum(outputs)
	}
	panic("an operation that the interpreter lacks")
}

func sum(addends []matrix) matrix {
	return addends[0].each(func(t, i int) (total float64) {
		for _, addend := range addends {
			total += addend[t][i]
		}
		return total
	})
}

func (p part) normalize(op graph.Norm, unit, t, i int) float64 {
	row, at := p.row[t], i
	if op.PerUnit {
		row, at = p.inputs[0][t][i/unit*unit:][:unit], i%unit
	}
	mean, n := 0.0, float64(len(row))
	if op.Centered {
		mean = dot(row, slices.Repeat([]float64{1}, len(row))) / n
	}
	return (p.inputs[0][t][i]-mean)/math.Sqrt(dot(row, row)/n-mean*mean+op.Eps)*p.element(op.Weight, at, 1) + p.element(op.Bias, at, 0)
}

func (p part) attend(op graph.Attend, node *graph.Node, t, i int) float64 {
	size, group := node.Axis.Unit, node.Axis.Size/node.Inputs[1].Axis.Size
	head := p.firstHead + i/size
	kv := (head/group - p.firstKV) * size
	var mixed, total float64
	for key := max(t+1-cmp.Or(op.Window, t+1), 0); key <= t; key++ {
		score := op.Scale * dot(p.inputs[0][t][i/size*size:][:size], p.inputs[1][key][kv:][:size])
		if op.Slopes != nil {
			score += float64(op.Slopes[head]) * float64(key-t)
		}
		mixed, total = mixed+math.Exp(score)*p.inputs[2][key][kv+i%size], total+math.Exp(score)
	}
	return mixed / total
}

func routed(op graph.Experts, logits []float64, expert int) float64 {
	least, total := slices.Sorted(slices.Values(logits))[len(logits)-op.TopK], 0.0
	for _, logit := range logits {
		if logit >= least || !op.Renormalize {
			total += math.Exp(logit)
		}
	}
	if logits[expert] < least {
		return 0
	}
	return math.Exp(logits[expert]) / total
}

func wholeTensors(node *graph.Node) map[string]matrix {
	tensors, width := map[string]matrix{}, node.Axis.Width()
	add := func(name string, rows, columns int, storedRow func(int) int) {
		if name != "" {
			tensors[name] = fill(rows, columns, func(row, column int) float64 { return stored(name, storedRow(row), column) })
		}
	}
	same := func(row int) int { return row }
	switch op := node.Op.(type) {
	case graph.Embed:
		add(op.Weight, op.Over.Width(), width, same)
	case graph.Linear:
		add(op.Weight, width, node.Inputs[0].Axis.Width(), op.Rows.At)
		add(op.Bias, width, 1, op.Rows.At)
	case graph.Norm:
		add(op.Weight, width, 1, same)
		add(op.Bias, width, 1, same)
	case graph.Experts:
		for _, e := range op.List {
			add(e.Gate, op.Inner.Width(), width, same)
			add(e.Up, op.Inner.Width(), width, same)
			add(e.Down, width, op.Inner.Width(), same)
		}
	}
	return tensors
}

func runUnplanned(g *graph.Graph) matrix {
	values := make([]matrix, len(g.Nodes))
	for _, node := range g.Nodes {
		p := part{tensors: wholeTensors(node)}
		for _, input := range node.Inputs {
			p.inputs, p.row = append(p.inputs, values[input.ID]), values[input.ID]
		}
		p.inner = p.widen
		values[node.ID] = p.compute(node)
	}
	return values[g.Logits().ID]
}

func read(slice autotp.Slice) (m matrix) {
	columns := cmp.Or(slice.Columns, autotp.Range{To: 1 - min(slice.Width, 1)})
	for _, run := range slice.Rows {
		m = append(m, fill(run.Len(), columns.Len(), func(row, column int) float64 {
			return stored(slice.Tensor, run.From+row, columns.From+column)
		})...)
	}
	return m
}

// gather joins what each rank owns of a cut value.
func gather(plan *autotp.Plan, axis *graph.Axis, of func(rank int) matrix) matrix {
	whole := make(matrix, len(tokens))
	for rank := range plan.Ranks {
		for t, row := range of(rank) {
			whole[t] = append(whole[t], row[len(row)-plan.Owned(axis, rank).Len():]...)
		}
	}
	return whole
}

// runPlanned returns each rank's logits.
func runPlanned(plan *autotp.Plan) []matrix {
	values := map[*autotp.Action][]matrix{}
	for _, action := range plan.Actions {
		node, parts := action.Node, make([]part, plan.Ranks)
		var first []matrix
		if len(action.Inputs) > 0 {
			first = values[action.Inputs[0]]
		}
		for rank := range parts {
			parts[rank] = partOf(plan, action, rank, values)
		}
		for rank, p := range parts {
			var y matrix
			switch action.Kind {
			case autotp.AllReduce:
				y = sum(first)
			case autotp.AllGather:
				y = gather(plan, node.Axis, func(rank int) matrix { return first[rank] })
			case autotp.Narrow:
				y = first[rank].columns(plan.Held(action, rank))
			default:
				if action.SharesMoments() {
					p.row = gather(plan, node.Axis, func(rank int) matrix { return first[rank] })
				}
				if p.inner = p.widen; action.GathersInner() {
					p.inner = func(e graph.Expert) matrix {
						return gather(plan, node.Op.(graph.Experts).Inner, func(rank int) matrix { return parts[rank].widen(e) })
					}
				}
				y = p.compute(node)
			}
			if len(y[0]) != plan.Held(action, rank).Len() {
				panic("a rank computes other features than it holds")
			}
			values[action] = append(values[action], y)
		}
		if action.Kind == autotp.AllReduce {
			delete(values, action.Inputs[0]) // it is summed in place
		}
	}
	return values[plan.Actions[len(plan.Actions)-1]]
}

func partOf(plan *autotp.Plan, action *autotp.Action, rank int, values map[*autotp.Action][]matrix) part {
	p, inputs := part{tensors: map[string]matrix{}}, action.Inputs
	switch op := action.Node.Op.(type) {
	case graph.Embed:
		p.firstRow = plan.Features(op.Over, rank).From
	case graph.Attend:
		p.firstHead, p.firstKV = plan.Share(action.Node.Axis, rank).From, plan.Share(action.Node.Inputs[1].Axis, rank).From
	case graph.Add:
		inputs = action.Addends(rank)
	}
	for _, input := range inputs {
		p.inputs, p.row = append(p.inputs, values[input][rank]), values[input][rank]
	}
	for _, slice := range plan.Slices(action, rank) {
		p.tensors[slice.Tensor] = read(slice)
	}
	return p
}
