package graph

import (
	"fmt"
	"iter"
	"math"
	"strconv"
)

// Limits on what a config may ask for, far above any real model.
const (
	maxWidth  = 1 << 24
	maxLayers = 1 << 12
	// MaxHeadSize is the widest attention head.
	MaxHeadSize = 512
)

// A Builder appends nodes to a graph. Tensor names are given without ".weight" or ".bias" and
// are relative to the builder's scope. The first mistake is kept and returned by Finish, so a
// family reads straight through.
type Builder struct {
	*draft
	scope string
}

type draft struct {
	graph Graph
	err   error
}

// NewBuilder starts an empty graph.
func NewBuilder() *Builder {
	return &Builder{draft: &draft{graph: Graph{Aliases: map[string]string{}, Stacks: map[string][][]string{}}}}
}

// Finish returns the graph, whose last node has to be logits.
func (b *Builder) Finish(logits *Node) (*Graph, error) {
	if len(b.graph.Nodes) == 0 || logits != b.graph.Logits() {
		b.failf("the logits must be the last node of the graph")
	}
	if b.err != nil {
		return nil, b.err
	}
	return &b.graph, nil
}

func (b *Builder) failf(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// SetContext sets the longest sequence that the model takes; 0 is no limit.
func (b *Builder) SetContext(tokens int) { b.graph.Context = max(tokens, 0) }

// Base returns the scope of the model's body, such as "model" or "transformer". Checkpoints may
// store the names under it with or without that prefix.
func (b *Builder) Base(name string) *Builder {
	body := b.Scope(name)
	b.graph.Prefix = body.scope
	return body
}

// Ignore lets a checkpoint hold tensors whose names end in one of the suffixes.
func (b *Builder) Ignore(suffixes ...string) { b.graph.Unused = append(b.graph.Unused, suffixes...) }

// Alias lets a checkpoint store the weight of the layer name as that of other.
func (b *Builder) Alias(name, other string) {
	if name != other {
		b.graph.Aliases[b.weight(other)] = b.weight(name)
	}
}

// Scope returns a builder of the same graph whose tensor names start with name.
func (b *Builder) Scope(name string) *Builder { return &Builder{b.draft, b.scope + name + "."} }

// Layers yields the scopes name.0 to name.(count-1).
func (b *Builder) Layers(name string, count int) iter.Seq2[int, *Builder] {
	if count < 1 || count > maxLayers {
		b.failf("%s: %d layers, want 1 to %d", b.scope+name, count, maxLayers)
	}
	return func(yield func(int, *Builder) bool) {
		for i := 0; i < count && b.err == nil && yield(i, b.Scope(name).Scope(strconv.Itoa(i))); i++ {
		}
	}
}

// Axis returns a new axis of size features.
func (b *Builder) Axis(name string, size int) *Axis { return b.Heads(name, size, 1) }

// Heads returns a new axis of count heads.
func (b *Builder) Heads(name string, count, headSize int) *Axis {
	if count < 1 || headSize < 1 || headSize > MaxHeadSize || count > maxWidth/headSize {
		b.failf("axis %s: impossible size %d × %d", name, count, headSize)
		count, headSize = 1, 1
	}
	return &Axis{Name: name, Size: count, Unit: headSize}
}

func (b *Builder) add(op Op, axis *Axis, inputs ...*Node) *Node {
	node := &Node{ID: len(b.graph.Nodes), Op: op, Inputs: inputs, Axis: axis}
	b.graph.Nodes = append(b.graph.Nodes, node)
	return node
}

func (b *Builder) elementwise(op Op, inputs ...*Node) *Node {
	for _, x := range inputs {
		if x.Axis != inputs[0].Axis {
			b.failf("%T in %q mixes the axes %s and %s", op, b.scope, inputs[0].Axis.Name, x.Axis.Name)
		}
	}
	return b.add(op, inputs[0].Axis, inputs...)
}

func (b *Builder) weight(name string) string { return b.scope + name + ".weight" }

func (b *Builder) bias(name string, present bool) string {
	if !present {
		return ""
	}
	return b.scope + name + ".bias"
}

// Embed looks up each token's id.
func (b *Builder) Embed(name string, vocab, out *Axis) *Node {
	return b.add(Embed{Weight: b.weight(name), Over: vocab}, out)
}

// EmbedPositions looks up each token's position plus offset in a table of count+offset rows.
func (b *Builder) EmbedPositions(name string, count, offset int, out *Axis) *Node {
	rows := b.Axis("positions", count+offset)
	return b.add(Embed{Weight: b.weight(name), Over: rows, ByPosition: true, Offset: offset}, out)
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

// Norm normalises x.
func (b *Builder) Norm(name string, x *Node, spec NormSpec) *Node {
	op := Norm{NormSpec: spec, Bias: b.bias(name, spec.Biased)}
	if !spec.Unweighted {
		op.Weight = b.weight(name)
	}
	if !(spec.Eps >= 0) {
		b.failf("%s: epsilon %v is negative", b.scope+name, spec.Eps)
	}
	return b.add(op, x.Axis, x)
}

// Rope turns the heads of x by position.
func (b *Builder) Rope(x *Node, rope Rope) *Node {
	turned := 2 * len(rope.Frequencies)
	if turned > x.Axis.Unit || rope.LongFrequencies != nil && 2*len(rope.LongFrequencies) != turned {
		b.failf("rotary embedding of %d features does not fit heads of %d", turned, x.Axis.Unit)
	}
	if rope.Scale == 0 {
		rope.Scale = 1
	}
	return b.add(rope, x.Axis, x)
}

// Attend mixes values by attention. Key and value share an axis.
func (b *Builder) Attend(query, key, value *Node, attend Attend) *Node {
	heads, kv := query.Axis, key.Axis
	switch {
	case kv != value.Axis || kv.Unit != heads.Unit:
		b.failf("attention in %q needs queries, keys and values with heads of one size", b.scope)
	case heads.Size%kv.Size != 0:
		b.failf("%d query heads do not divide among %d KV heads", heads.Size, kv.Size)
	case attend.Slopes != nil && len(attend.Slopes) != heads.Size:
		b.failf("%d ALiBi slopes for %d heads", len(attend.Slopes), heads.Size)
	case attend.Window < 0 || attend.Window > math.MaxInt32:
		b.failf("impossible attention window %d", attend.Window)
	}
	if attend.Scale == 0 {
		attend.Scale = 1 / math.Sqrt(float64(heads.Unit))
	}
	return b.add(attend, heads, query, key, value)
}

// Act applies fn to x.
func (b *Builder) Act(x *Node, fn Activation) *Node { return b.elementwise(Act{fn}, x) }

// Gate is fn(gate) · up.
func (b *Builder) Gate(gate, up *Node, fn Activation) *Node { return b.elementwise(Act{fn}, gate, up) }

// Add sums values of one axis.
func (b *Builder) Add(x *Node, more ...*Node) *Node {
	return b.elementwise(Add{}, append([]*Node{x}, more...)...)
}

// Scale multiplies x by a constant.
func (b *Builder) Scale(x *Node, by float64) *Node { return b.elementwise(Scale{by}, x) }

// Clamp limits x to ±limit.
func (b *Builder) Clamp(x *Node, limit float64) *Node { return b.elementwise(Clamp{limit}, x) }

// Experts sends x through a mixture of experts, one per feature of router. It fills mixture.List
// with the layers that `layers` names in the scopes name.0, name.1 and so on.
func (b *Builder) Experts(name string, x, router *Node, layers Expert, mixture Experts) *Node {
	count := router.Axis.Width()
	if mixture.TopK < 1 || mixture.TopK > count {
		b.failf("%s: cannot choose %d of %d experts", b.scope+name, mixture.TopK, count)
	}
	mixture.List = nil
	for _, e := range b.Layers(name, count) {
		mixture.List = append(mixture.List, Expert{e.weight(layers.Gate), e.weight(layers.Up), e.weight(layers.Down)})
	}
	return b.add(mixture, x.Axis, x, router)
}

// StackExperts lets a checkpoint hold the weights of experts, a node made by Experts, in two tensors
// with a matrix for each expert: gateUp, in which the gate's rows come first, and down.
func (b *Builder) StackExperts(experts *Node, gateUp, down string) {
	mixture, ok := experts.Op.(Experts)
	if !ok {
		b.failf("%s: only experts can be stacked", b.scope+gateUp)
	}
	var gatesAndUps, downs [][]string
	for _, e := range mixture.List {
		gatesAndUps, downs = append(gatesAndUps, []string{e.Gate, e.Up}), append(downs, []string{e.Down})
	}
	b.graph.Stacks[b.scope+gateUp], b.graph.Stacks[b.scope+down] = gatesAndUps, downs
}
