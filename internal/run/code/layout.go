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

// add stacks a layer, which is a weight and perhaps a bias.
func (m *Matrix) add(layer []autotp.Slice) {
	var bias *autotp.Slice
	if len(layer) > 1 && layer[1].RowCount() > 0 {
		bias = &layer[1]
	}
	m.Parts, m.Biases = append(m.Parts, layer[0]), append(m.Biases, bias)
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
	// folds has a matrix for each head.
	folds map[*autotp.Action][]int
}

func newLayout(model *weights.Model, plan *autotp.Plan, rank int) *layout {
	l := &layout{
		model: model, plan: plan, rank: rank,
		linears: map[*autotp.Action]*siblings{}, tables: map[*autotp.Action]int{}, experts: map[*autotp.Action][][]int{}, folds: map[*autotp.Action][]int{},
	}
	readers := map[*autotp.Action]*siblings{}
	var lookups []*autotp.Action
	for _, action := range plan.Actions {
		if action.Kind != autotp.Compute {
			continue
		}
		switch declared := action.Node.Declare(); declared.Rule {
		case graph.Headwise:
			if len(declared.Tensors) > 0 && declared.Tensors[0].Use == graph.ByHead {
				l.addFold(action, declared.Tensors[0])
			}
		case graph.Lookup:
			lookups = append(lookups, action)
		case graph.Projection:
			l.addLinear(action, readers)
		case graph.Mixture:
			l.addExperts(action, declared)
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
		return role != weights.Small && l.matrices[i].Role == role && l.model.Stackable(role, l.matrices[i].Parts[0], parts[0])
	})
	if at < 0 {
		at, group.matrices, group.layers = len(group.matrices), append(group.matrices, l.newMatrix(role)), append(group.layers, nil)
	}
	l.matrices[group.matrices[at]].add(parts)
	group.layers[at], l.linears[action] = append(group.layers[at], action), group
}

// addExperts stacks gate and up in all experts or in none, so that their results share columns.
func (l *layout) addExperts(action *autotp.Action, declared graph.Declaration) {
	held, perLayer := l.plan.Experts(action, l.rank), 1
	if declared.Tensors[1].Inputs == nil {
		perLayer = 2
	}
	layers := slices.Collect(slices.Chunk(l.plan.Slices(action, l.rank)[held.From*declared.PerExpert:held.To*declared.PerExpert], perLayer))
	experts := slices.Collect(slices.Chunk(layers, declared.PerExpert/perLayer))
	apart := slices.ContainsFunc(experts, func(e [][]autotp.Slice) bool { return !l.model.Stackable(weights.Layer, e[0][0], e[len(e)-2][0]) })
	for _, expert := range experts {
		var matrices []int
		for i, layer := range expert {
			if apart || i == 0 || i == len(expert)-1 {
				matrices = append(matrices, l.newMatrix(weights.Layer))
			}
			l.matrices[len(l.matrices)-1].add(layer)
		}
		l.experts[action] = append(l.experts[action], matrices)
	}
}

// addFold makes a matrix of each run of rows, which is one head's.
func (l *layout) addFold(action *autotp.Action, tensor graph.Tensor) {
	all := l.plan.Slices(action, l.rank)[0]
	for i := range all.Rows {
		head := all
		head.Rows = all.Rows[i : i+1]
		at := l.newMatrix(weights.Folded, head)
		l.matrices[at].Flipped, l.folds[action] = tensor.Flipped, append(l.folds[action], at)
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
