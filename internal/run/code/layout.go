package code

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/models/graph"
)

// A Matrix is packed as one. Linear layers that read the same value share one where their formats
// allow, which fuses Q, K and V, or gate and up, however the checkpoint stores them.
type Matrix struct {
	weights.Matrix
	Layout cpukernels.Layout
	// Biases is empty or has one for each part, which may be nil.
	Biases []*autotp.Slice
}

// BiasSlices returns the biases that there are.
func (m Matrix) BiasSlices() (present []autotp.Slice) {
	for _, bias := range m.Biases {
		if bias != nil {
			present = append(present, *bias)
		}
	}
	return present
}

// siblings are the linear layers of one Product.
type siblings struct {
	first    *autotp.Action
	matrices []int
	// layers has, for each matrix, the action of each of its parts.
	layers [][]*autotp.Action
}

// A layout puts the slices that a rank holds into matrices.
type layout struct {
	model *weights.Model
	plan  *autotp.Plan
	rank  int
	// matrices are in running order.
	matrices []Matrix
	linears  map[*autotp.Action]*siblings
	tables   map[*autotp.Action]int
	// experts has, for each expert that the rank holds, the matrices of its gate and up layers and then of its down layer.
	experts map[*autotp.Action][][]int
}

func newLayout(model *weights.Model, plan *autotp.Plan, rank int) *layout {
	l := &layout{
		model: model, plan: plan, rank: rank,
		linears: map[*autotp.Action]*siblings{}, tables: map[*autotp.Action]int{}, experts: map[*autotp.Action][][]int{},
	}
	readers := map[*autotp.Action]*siblings{}
	var lookups []*autotp.Action
	for _, action := range plan.Actions {
		if action.Kind != autotp.Compute {
			continue
		}
		switch action.Node.Declare().Rule {
		case graph.Lookup:
			lookups = append(lookups, action)
		case graph.Projection:
			l.addLinear(action, readers)
		case graph.Mixture:
			l.addExperts(action)
		}
	}
	for _, action := range lookups {
		l.addTable(action)
	}
	for i, m := range l.matrices {
		l.matrices[i].Layout = model.Layout(m.Matrix)
	}
	return l
}

func (l *layout) newMatrix(role weights.Role, parts ...autotp.Slice) int {
	l.matrices = append(l.matrices, Matrix{Matrix: weights.Matrix{Parts: parts, Role: role}})
	return len(l.matrices) - 1
}

// addLinear joins the layers that read the same value, and one of their matrices if it can.
func (l *layout) addLinear(action *autotp.Action, readers map[*autotp.Action]*siblings) {
	parts, role := l.plan.Slices(action, l.rank), l.model.Role(action.Node)
	group := &siblings{first: action}
	// A partial sum is all-reduced in place, so it needs a buffer to itself, and the head runs for few tokens.
	if input := action.Inputs[0]; action.Placement != autotp.Partial && role != weights.Vocabulary {
		if readers[input] == nil {
			readers[input] = group
		}
		group = readers[input]
	}
	at := slices.IndexFunc(group.matrices, func(i int) bool {
		return role == weights.Layer && l.matrices[i].Role == role && l.model.Stackable(l.matrices[i].Parts[0], parts[0])
	})
	if at < 0 {
		at, group.matrices, group.layers = len(group.matrices), append(group.matrices, l.newMatrix(role)), append(group.layers, nil)
	}
	var bias *autotp.Slice
	if len(parts) > 1 {
		bias = &parts[1]
	}
	m := &l.matrices[group.matrices[at]]
	m.Parts, m.Biases = append(m.Parts, parts[0]), append(m.Biases, bias)
	group.layers[at], l.linears[action] = append(group.layers[at], action), group
}

// addExperts stacks gate and up in all experts or in none, so that their results share columns.
func (l *layout) addExperts(action *autotp.Action) {
	held := l.plan.Experts(action, l.rank)
	experts := slices.Collect(slices.Chunk(l.plan.Slices(action, l.rank), 3))[held.From:held.To]
	apart := slices.ContainsFunc(experts, func(parts []autotp.Slice) bool { return !l.model.Stackable(parts[0], parts[1]) })
	for _, parts := range experts {
		stacks := [][]autotp.Slice{parts[:2], parts[2:]}
		if apart {
			stacks = slices.Collect(slices.Chunk(parts, 1))
		}
		var matrices []int
		for _, stack := range stacks {
			matrices = append(matrices, l.newMatrix(weights.Layer, stack...))
		}
		l.experts[action] = append(l.experts[action], matrices)
	}
}

// addTable looks rows up in a tied head's matrix where there is one.
func (l *layout) addTable(action *autotp.Action) {
	table := l.plan.Slices(action, l.rank)[0]
	at := slices.IndexFunc(l.matrices, func(m Matrix) bool { return len(m.Parts) == 1 && m.Parts[0].Tensor == table.Tensor })
	if at < 0 {
		at = l.newMatrix(l.model.Role(action.Node), table)
	}
	l.tables[action] = at
}
