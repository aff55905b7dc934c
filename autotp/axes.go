package autotp

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cleave/cleave/models/graph"
)

// A Range is the half-open interval [From, To).
type Range struct{ From, To int }

// Len is the number of indices in r.
func (r Range) Len() int { return r.To - r.From }

func (r Range) times(unit int) Range { return Range{r.From * unit, r.To * unit} }

func (p *Plan) isCut(axis *graph.Axis) bool { return p.shares[axis] != nil }

// Share returns the indices of an axis that a rank holds. It may be empty.
func (p *Plan) Share(axis *graph.Axis, rank int) Range {
	if !p.isCut(axis) {
		return Range{0, axis.Size}
	}
	return p.shares[axis][rank]
}

// Features is Share counted in features.
func (p *Plan) Features(axis *graph.Axis, rank int) Range {
	return p.Share(axis, rank).times(axis.Unit)
}

// Held returns the features of an action's value that a rank holds.
func (p *Plan) Held(action *Action, rank int) Range {
	if action.Placement == Cut {
		return p.Features(action.Node.Axis, rank)
	}
	return Range{0, action.Node.Axis.Width()}
}

// Owned returns the features of a cut axis that a rank holds and no earlier rank does.
func (p *Plan) Owned(axis *graph.Axis, rank int) Range {
	owned := p.Features(axis, rank)
	for earlier := range rank {
		owned.From = min(max(owned.From, p.Features(axis, earlier).To), owned.To)
	}
	return owned
}

// wholeAxes returns the axes that no rank may cut.
func wholeAxes(g *graph.Graph) map[*graph.Axis]bool {
	whole, heads := routerAxes(g), headAxes(g)
	for _, node := range g.Nodes {
		if rule := node.Declare().Rule; rule == graph.Lookup || rule == graph.Mixture || rule == graph.Sum && !heads[node.Axis] {
			whole[node.Axis] = true
		} else if rule == graph.Excerpt {
			whole[node.Axis] = true
			for _, input := range node.Inputs {
				whole[input.Axis] = true
			}
		}
	}
	// A narrow layer before the heads costs less to copy than the heads would.
	for _, node := range g.Nodes {
		if declared := node.Declare(); declared.Rule == graph.Projection && heads[node.Axis] && !heads[declared.Over] {
			whole[declared.Over] = true
		}
	}
	// Along the other chains of projections, cut and whole axes take turns.
	cut := map[*graph.Axis]bool{}
	for _, node := range g.Nodes {
		if declared := node.Declare(); declared.Rule == graph.Projection {
			whole[node.Axis] = whole[node.Axis] || cut[declared.Over]
			cut[node.Axis] = !whole[node.Axis]
		}
	}
	return whole
}

func headAxes(g *graph.Graph) map[*graph.Axis]bool {
	heads := map[*graph.Axis]bool{}
	for _, node := range g.Nodes {
		if node.Declare().Rule == graph.Headwise {
			for _, input := range node.Inputs {
				heads[input.Axis] = true
			}
		}
	}
	return heads
}

func (d *deriver) cutAxes(g *graph.Graph, whole map[*graph.Axis]bool) error {
	if d.Ranks == 1 {
		return nil
	}
	cut := func(axis *graph.Axis) {
		if !whole[axis] && !d.isCut(axis) {
			d.shares[axis] = split(axis, d.Ranks)
		}
	}
	// Heads go first, as they leave no choice for those that follow them.
	for _, node := range g.Nodes {
		if node.Declare().Rule != graph.Headwise {
			continue
		}
		heads := node.Axis
		cut(heads)
		for _, input := range node.Inputs {
			follower := input.Axis
			needed := followingShares(d.shares[heads], heads.Size/follower.Size)
			if whole[heads] != whole[follower] || d.isCut(follower) && !slices.Equal(d.shares[follower], needed) {
				return fmt.Errorf("axis %s cannot follow axis %s: give each attention's heads axes of their own", follower.Name, heads.Name)
			}
			d.shares[follower] = needed
		}
	}
	d.dealExperts(g)
	for _, node := range g.Nodes {
		for _, tensor := range node.Declare().Tensors {
			if tensor.Inputs != nil {
				cut(tensor.Outputs)
			}
		}
	}
	return d.requireNoCopiesSummed(g)
}

// requireNoCopiesSummed refuses a graph that would count a copied KV head once for each copy.
func (d *deriver) requireNoCopiesSummed(g *graph.Graph) error {
	for _, node := range g.Nodes {
		axis, held := cmp.Or(node.Declare().Over, g.Logits().Axis), 0
		for _, share := range d.shares[axis] {
			held += share.Len()
		}
		if held > axis.Size*max(d.teams[axis], 1) {
			return fmt.Errorf("axis %s is copied between ranks, so only attention may consume it", axis.Name)
		}
	}
	return nil
}

// split deals an axis out in near-equal runs, the longer ones to the lower ranks.
func split(axis *graph.Axis, ranks int) []Range {
	// Kernels and quantization groups like multiples of 64, which is worth a little imbalance.
	const worstImbalance = 1.04
	grain := 1
	if axis.Unit == 1 {
		for grain = 64; grain > 1 && float64(ceilDiv(ceilDiv(axis.Size, grain), ranks)*grain*ranks) > worstImbalance*float64(axis.Size); {
			grain /= 2
		}
	}
	grains := ceilDiv(axis.Size, grain)
	start := func(rank int) int { return min((rank*(grains/ranks)+min(rank, grains%ranks))*grain, axis.Size) }
	shares := make([]Range, ranks)
	for rank := range shares {
		shares[rank] = Range{start(rank), start(rank + 1)}
	}
	return shares
}

func followingShares(queries []Range, group int) []Range {
	var shares []Range
	for _, q := range queries {
		shares = append(shares, Range{q.From / group, ceilDiv(q.To, group)})
	}
	return shares
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
