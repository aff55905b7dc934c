// Package autotp splits a model graph over any number of ranks. It knows no family and no tensor:
// every cut and every collective follows from the graph's axes.
//
//  1. The axes of embeddings, of sums and of a router's logits stay whole on every rank.
//  2. Heads are cut, so an axis from which a linear layer makes heads stays whole too.
//  3. A linear layer from a whole axis onto any other axis cuts that axis.
//  4. A linear layer from a cut axis leaves a partial sum on each rank, as do a lookup in a cut
//     table and a mixture of experts. Partial sums pass through Add, and are all-reduced before
//     any other use. What is whole, such as a bias or the residual, is added on rank 0 alone.
//  5. KV heads follow their query heads, so several ranks may hold a copy of one.
//  6. From 8 ranks on, experts whose slices would be too thin are dealt out to teams of ranks.
//
// A deterministic plan is a second rewrite of the same graph. Every linear layer is cut by its
// outputs, and a value is all-gathered before anything sums across its features. Each sum then has
// all its terms on one rank, in the order in which a lone rank would add them.
package autotp

import (
	"fmt"
	"slices"

	"github.com/cleave/cleave/models/graph"
)

// Placement says what part of a value a rank holds.
type Placement int

// The placements.
const (
	// Whole is the same full value on every rank.
	Whole Placement = iota
	// Cut is the rank's share of the value's axis.
	Cut
	// Partial is of full width; the value is the sum over the ranks.
	Partial
)

// Kind says what an action does.
type Kind int

// The kinds of action.
const (
	// Compute runs the action's node.
	Compute Kind = iota
	// AllReduce turns a partial value into a whole one. Nothing reads its input afterwards.
	AllReduce
	// AllGather turns a cut value into a whole one.
	AllGather
	// Narrow turns a whole value into a cut one. No data moves.
	Narrow
)

// An Action gives one value. All ranks run the same actions in the same order.
type Action struct {
	Kind Kind
	// Node is the node to compute, or whose value the collective completes.
	Node      *graph.Node
	Inputs    []*Action
	Placement Placement
	// wholeGroups marks a norm none of whose groups is split between ranks.
	wholeGroups bool
}

// Step is an Action.
//
// Deprecated: use Action. A step is one pass of the model over some tokens.
type Step = Action

// SharesMoments reports whether the action normalises across a cut axis, so that the ranks have to
// all-reduce the sums and the sums of squares of the features that they own.
func (a *Action) SharesMoments() bool { return a.computesCut(graph.Moments) && !a.wholeGroups }

// GathersInner reports whether the action is a mixture of experts that is cut by outputs, so that the
// ranks have to all-gather each expert's inner activations.
func (a *Action) GathersInner() bool { return a.computesCut(graph.Mixture) }

func (a *Action) computesCut(rule graph.Rule) bool {
	return a.Kind == Compute && a.Placement == Cut && a.Node.Declare().Rule == rule
}

// Addends returns the inputs that a sum adds on a rank.
func (a *Action) Addends(rank int) []*Action {
	return slices.DeleteFunc(slices.Clone(a.Inputs), func(in *Action) bool {
		return rank > 0 && a.Placement == Partial && in.Placement == Whole
	})
}

// A Plan is a graph split over ranks. Its last action gives the logits, whole.
type Plan struct {
	Ranks   int
	Actions []*Action
	// Deprecated: use Actions, which is the same list.
	Steps []*Action
	// shares has, for each cut axis, the indices that each rank holds.
	shares map[*graph.Axis][]Range
	// teams has, for an inner axis of experts, the number of teams of ranks that each cut it among themselves.
	teams         map[*graph.Axis]int
	deterministic bool
}

// MaxRanks is the most ranks that a plan may have.
const MaxRanks = 1024

// Options say what plan to derive.
type Options struct {
	// Ranks is from 1 to MaxRanks.
	Ranks int
	// Deterministic gives the same bits at any rank count, for twice as many collectives.
	Deterministic bool
}

// Derive plans g.
func Derive(g *graph.Graph, options Options) (*Plan, error) {
	ranks := options.Ranks
	if ranks < 1 || ranks > MaxRanks {
		return nil, fmt.Errorf("%d ranks: want 1 to %d", ranks, MaxRanks)
	}
	d := deriver{Plan: &Plan{Ranks: ranks, shares: map[*graph.Axis][]Range{}, teams: map[*graph.Axis]int{}, deterministic: options.Deterministic}, latest: make([]*Action, len(g.Nodes))}
	whole, place := wholeAxes, d.place
	if options.Deterministic {
		whole, place = routerAxes, d.placeByOutputs
	}
	if err := d.cutAxes(g, whole(g)); err != nil {
		return nil, err
	}
	for _, node := range g.Nodes {
		place(node)
	}
	d.gathered(g.Logits())
	d.Steps = d.Actions
	return d.Plan, nil
}

type deriver struct {
	*Plan
	// latest has, for each node, the action that holds its value in its most complete form.
	latest []*Action
}

func (d *deriver) emit(action *Action) *Action {
	if d.Actions = append(d.Actions, action); action.Kind != Narrow {
		d.latest[action.Node.ID] = action
	}
	return action
}

func (d *deriver) summed(node *graph.Node) *Action {
	action := d.latest[node.ID]
	if action.Placement != Partial {
		return action
	}
	return d.emit(&Action{Kind: AllReduce, Node: node, Inputs: []*Action{action}})
}

func (d *deriver) gathered(node *graph.Node) *Action {
	action := d.summed(node)
	if action.Placement != Cut {
		return action
	}
	return d.emit(&Action{Kind: AllGather, Node: node, Inputs: []*Action{action}})
}

func (d *deriver) place(node *graph.Node) {
	action, declared := &Action{Node: node}, node.Declare()
	partial := d.isCut(declared.Over)
	for _, input := range node.Inputs {
		in := d.latest[input.ID]
		if declared.Rule != graph.Sum {
			in = d.summed(input)
		}
		action.Inputs, partial = append(action.Inputs, in), partial || in.Placement == Partial
	}
	if partial {
		action.Placement = Partial
	} else if d.isCut(node.Axis) {
		action.Placement = Cut
		action.wholeGroups = declared.Groups > 1 && !slices.ContainsFunc(d.shares[node.Axis], func(share Range) bool {
			return share.From%(node.Axis.Size/declared.Groups) != 0
		})
	}
	d.emit(action)
}
