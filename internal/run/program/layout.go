package program

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models/graph"
)

// A product is one packed matrix. Linear layers that read the same value share one, which fuses
// Q, K and V, or gate and up, however the checkpoint stores them.
type product struct {
	weights.Matrix
	// steps are the linear layers that it computes, one for each part; biases has one for each too.
	steps  []*autotp.Step
	biases []*autotp.Slice
	packed backend.Matrix
	// detour is nil unless an adapter adds to the product.
	detour *detour
}

// A layout is what one rank holds for a plan.
type layout struct {
	model *weights.Model
	plan  *autotp.Plan
	rank  int
	// products are in running order.
	products []*product
	// of has a linear layer's or an embedding's product.
	of map[*autotp.Step]*product
	// experts has, for each expert, the products of its gate and up layers and then of its down layer.
	experts map[*autotp.Step][][]*product
}

func newLayout(model *weights.Model, plan *autotp.Plan, rank int) *layout {
	l := &layout{model: model, plan: plan, rank: rank, of: map[*autotp.Step]*product{}, experts: map[*autotp.Step][][]*product{}}
	readers := map[*autotp.Step][]*product{}
	var embeddings []*autotp.Step
	for _, step := range plan.Steps {
		if step.Kind != autotp.Compute {
			continue
		}
		switch step.Node.Op.(type) {
		case graph.Embed:
			embeddings = append(embeddings, step)
		case graph.Linear:
			readers[step.Inputs[0]] = l.addLinear(step, readers[step.Inputs[0]])
		case graph.Experts:
			l.addExperts(step)
		}
	}
	for _, step := range embeddings {
		l.addEmbedding(step)
	}
	return l
}

func (l *layout) newProduct(role weights.Role, parts ...autotp.Slice) *product {
	p := &product{Matrix: weights.Matrix{Parts: parts, Role: role}}
	l.products = append(l.products, p)
	return p
}

// addLinear joins one of the products that read the same value, or adds to them.
func (l *layout) addLinear(step *autotp.Step, siblings []*product) []*product {
	parts, role := l.plan.Slices(step, l.rank), l.model.Role(step.Node)
	// A partial sum is all-reduced in place, so it needs a buffer to itself.
	fusable := role == weights.Layer && step.Placement != autotp.Partial
	at := slices.IndexFunc(siblings, func(p *product) bool {
		return fusable && p.Role == role && l.model.Stackable(p.Parts[0], parts[0])
	})
	if at < 0 {
		at, siblings = len(siblings), append(siblings, l.newProduct(role))
	}
	var bias *autotp.Slice
	if len(parts) > 1 {
		bias = &parts[1]
	}
	p := siblings[at]
	p.Parts, p.steps, p.biases = append(p.Parts, parts[0]), append(p.steps, step), append(p.biases, bias)
	l.of[step] = p
	return siblings
}

func (l *layout) addExperts(step *autotp.Step) {
	for parts := range slices.Chunk(l.plan.Slices(step, l.rank), 3) {
		gate, up, down := parts[0], parts[1], parts[2]
		var expert []*product
		if l.model.Stackable(gate, up) {
			expert = append(expert, l.newProduct(weights.Layer, gate, up))
		} else {
			expert = append(expert, l.newProduct(weights.Layer, gate), l.newProduct(weights.Layer, up))
		}
		l.experts[step] = append(l.experts[step], append(expert, l.newProduct(weights.Layer, down)))
	}
}

// addEmbedding looks rows up in a tied head's matrix where there is one.
func (l *layout) addEmbedding(step *autotp.Step) {
	table := l.plan.Slices(step, l.rank)[0]
	for _, p := range l.products {
		if len(p.Parts) == 1 && p.Parts[0].Tensor == table.Tensor {
			l.of[step] = p
			return
		}
	}
	l.of[step] = l.newProduct(l.model.Role(step.Node), table)
}

// attention describes a rank's part of an attention step.
func (l *layout) attention(step *autotp.Step) cpukernels.Attention {
	op, heads := step.Node.Op.(graph.Attend), step.Node.Axis
	share := l.plan.Share(heads, l.rank)
	a := cpukernels.Attention{
		Format: l.model.CacheFormat(), HeadSize: heads.Unit, FirstHead: share.From, Heads: share.Len(),
		Group: heads.Size / step.Node.Inputs[1].Axis.Size, Scale: float32(op.Scale), SoftCap: float32(op.SoftCap), Window: op.Window,
	}
	if op.Slopes != nil {
		a.Slopes, a.CoarseSlopes = op.Slopes[share.From:share.To], op.CoarseSlopes
	}
	return a
}

// Memory is what a rank needs.
type Memory struct {
	// Weights is an upper bound: bf16 usually takes a quarter less.
	Weights int64
	// Page is the size of one page of the KV cache.
	Page int64
}

func (l *layout) memory() Memory {
	var memory Memory
	for _, p := range l.products {
		memory.Weights += l.model.Layout(p.Matrix).Bytes()
	}
	for _, step := range l.plan.Steps {
		for _, slice := range l.plan.Slices(step, l.rank) {
			if slice.Width == 0 {
				memory.Weights += 4 * int64(slice.RowCount())
			}
		}
		if _, ok := step.Node.Op.(graph.Attend); ok && step.Kind == autotp.Compute {
			a := l.attention(step)
			memory.Page += int64(a.PageBytes())
		}
	}
	return memory
}

// Measure returns what a rank needs for a plan. It reads no weights.
func Measure(model *weights.Model, plan *autotp.Plan, rank int) Memory {
	return newLayout(model, plan, rank).memory()
}
