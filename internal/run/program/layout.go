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
	// actions are the linear layers that it computes, one for each part; biases has one for each too.
	actions []*autotp.Action
	biases  []*autotp.Slice
	packed  backend.Matrix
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
	of map[*autotp.Action]*product
	// experts has, for each expert, the products of its gate and up layers and then of its down layer.
	experts map[*autotp.Action][][]*product
}

func newLayout(model *weights.Model, plan *autotp.Plan, rank int) *layout {
	l := &layout{model: model, plan: plan, rank: rank, of: map[*autotp.Action]*product{}, experts: map[*autotp.Action][][]*product{}}
	readers := map[*autotp.Action][]*product{}
	var embeddings []*autotp.Action
	for _, action := range plan.Actions {
		if action.Kind != autotp.Compute {
			continue
		}
		switch action.Node.Op.(type) {
		case graph.Embed:
			embeddings = append(embeddings, action)
		case graph.Linear:
			readers[action.Inputs[0]] = l.addLinear(action, readers[action.Inputs[0]])
		case graph.Experts:
			l.addExperts(action)
		}
	}
	for _, action := range embeddings {
		l.addEmbedding(action)
	}
	return l
}

func (l *layout) newProduct(role weights.Role, parts ...autotp.Slice) *product {
	p := &product{Matrix: weights.Matrix{Parts: parts, Role: role}}
	l.products = append(l.products, p)
	return p
}

// addLinear joins one of the products that read the same value, or adds to them.
func (l *layout) addLinear(action *autotp.Action, siblings []*product) []*product {
	parts, role := l.plan.Slices(action, l.rank), l.model.Role(action.Node)
	// A partial sum is all-reduced in place, so it needs a buffer to itself.
	fusable := role == weights.Layer && action.Placement != autotp.Partial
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
	p.Parts, p.actions, p.biases = append(p.Parts, parts[0]), append(p.actions, action), append(p.biases, bias)
	l.of[action] = p
	return siblings
}

func (l *layout) addExperts(action *autotp.Action) {
	for parts := range slices.Chunk(l.plan.Slices(action, l.rank), 3) {
		gate, up, down := parts[0], parts[1], parts[2]
		var expert []*product
		if l.model.Stackable(gate, up) {
			expert = append(expert, l.newProduct(weights.Layer, gate, up))
		} else {
			expert = append(expert, l.newProduct(weights.Layer, gate), l.newProduct(weights.Layer, up))
		}
		l.experts[action] = append(l.experts[action], append(expert, l.newProduct(weights.Layer, down)))
	}
}

// addEmbedding looks rows up in a tied head's matrix where there is one.
func (l *layout) addEmbedding(action *autotp.Action) {
	table := l.plan.Slices(action, l.rank)[0]
	for _, p := range l.products {
		if len(p.Parts) == 1 && p.Parts[0].Tensor == table.Tensor {
			l.of[action] = p
			return
		}
	}
	l.of[action] = l.newProduct(l.model.Role(action.Node), table)
}

// attention describes a rank's part of an attention action.
func (l *layout) attention(action *autotp.Action) cpukernels.Attention {
	op, heads := action.Node.Op.(graph.Attend), action.Node.Axis
	share := l.plan.Share(heads, l.rank)
	a := cpukernels.Attention{
		Format: l.model.CacheFormat(), HeadSize: heads.Unit, FirstHead: share.From, Heads: share.Len(),
		Group: heads.Size / action.Node.Inputs[1].Axis.Size, Scale: float32(op.Scale), SoftCap: float32(op.SoftCap), Window: op.Window,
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
	for _, action := range l.plan.Actions {
		for _, slice := range l.plan.Slices(action, l.rank) {
			if slice.Width == 0 {
				memory.Weights += 4 * int64(slice.RowCount())
			}
		}
		if _, ok := action.Node.Op.(graph.Attend); ok && action.Kind == autotp.Compute {
			a := l.attention(action)
			memory.Page += int64(a.PageBytes())
		}
	}
	return memory
}

// Measure returns what a rank needs for a plan. It reads no weights.
func Measure(model *weights.Model, plan *autotp.Plan, rank int) Memory {
	return newLayout(model, plan, rank).memory()
}
