package graph

// Linear is x·Wᵀ + b.
type Linear struct {
	Weight string
	// Copy is the second name of a tied weight. A checkpoint may hold either name or both.
	Copy string
	// Bias is empty for a layer without one.
	Bias string
	Rows Rows
	// Transposed marks a weight stored [in, out], as GPT-2's Conv1D does.
	Transposed bool
}

func (op Linear) declare(n *Node) Declaration {
	x := n.Inputs[0]
	weight := Tensor{Name: op.Weight, Copy: op.Copy, Outputs: n.Axis, Inputs: x.Axis, Rows: op.Rows, Transposed: op.Transposed, Reads: x}
	bias := vectors(Tensor{Outputs: n.Axis, Rows: op.Rows}, "", op.Bias)
	return Declaration{Rule: Projection, Over: x.Axis, Tensors: append([]Tensor{weight}, bias...)}
}

// Untie makes a node whose matrix has a Copy read that in place of the weight that it was tied to.
func (n *Node) Untie() {
	if op, ok := n.Op.(Linear); ok && op.Copy != "" {
		op.Weight, op.Copy = op.Copy, ""
		n.Op = op
	}
}

// LinearSpec says how a linear layer is stored.
type LinearSpec struct {
	Biased bool
	// Transposed marks a weight stored [in, out].
	Transposed bool
}

// Linear projects x onto the axis out.
func (b *Builder) Linear(name string, x *Node, out *Axis, spec LinearSpec) *Node {
	return b.Fused(name, x, 1, spec, out)[0]
}

// Fused projects x onto several axes with one stored tensor. Its rows are `blocks` equal blocks,
// each with its share of every part in turn: 1 block for [all Q | all K | all V], one block a head
// for [q0 k0 v0 | q1 k1 v1 | …].
func (b *Builder) Fused(name string, x *Node, blocks int, spec LinearSpec, parts ...*Axis) []*Node {
	total := 0
	for _, part := range parts {
		if blocks < 1 || part.Size%blocks != 0 {
			b.failf("%s: %d %s do not divide into %d blocks", b.weight(name), part.Size, part.Name, blocks)
			blocks = 1
		}
		total += part.Width()
	}
	nodes := make([]*Node, len(parts))
	rows := Rows{Stride: total / blocks, Total: total}
	for i, part := range parts {
		rows.Offset, rows.Run = rows.Offset+rows.Run, part.Width()/blocks
		op := Linear{Weight: b.weight(name), Bias: b.bias(name, spec.Biased), Rows: rows, Transposed: spec.Transposed}
		nodes[i] = b.add(op, part, x)
	}
	return nodes
}

// TiedHead projects x onto the vocabulary with the table of embedding, a node made by Embed.
// Name is the head's own name, under which a checkpoint may hold a copy and holds any bias.
func (b *Builder) TiedHead(name string, x, embedding *Node, biased bool) *Node {
	table, ok := embedding.Op.(Embed)
	if !ok || embedding.Axis != x.Axis {
		b.failf("%s: a tied head needs an embedding as wide as its input", b.weight(name))
		return x
	}
	op := Linear{Weight: table.Weight, Copy: b.weight(name), Bias: b.bias(name, biased), Rows: allRows(table.Over.Width())}
	return b.add(op, table.Over, x)
}
