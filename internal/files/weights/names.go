package weights

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/models/graph"
)

// find looks a tensor up with and without the model's prefix.
func (m *Model) find(name string) (checkpoint.Tensor, bool) {
	name = cmp.Or(m.storedAs[name], name)
	if tensor, ok := m.files.Tensor(name); ok {
		return tensor, true
	}
	return m.files.Tensor(strings.TrimPrefix(name, m.Graph.Prefix))
}

// adoptNames gives the tensors of a checkpoint in another layout the names that the graph uses.
func adoptNames(files *checkpoint.Checkpoint, g *graph.Graph) error {
	for _, dropped := range []string{"", g.Prefix} {
		for alias, name := range g.Aliases {
			files.Rename(strings.TrimPrefix(alias, dropped), strings.TrimPrefix(name, dropped))
		}
		for _, stack := range slices.Sorted(maps.Keys(g.Stacks)) {
			if err := files.Unstack(strings.TrimPrefix(stack, dropped), g.Stacks[stack]); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolveTies follows transformers: either copy of a tied weight stands for both, and a head that is
// stored with other values than the embedding's is not tied after all.
func (m *Model) resolveTies() {
	for _, node := range m.Graph.Nodes {
		op, ok := node.Op.(graph.Linear)
		if !ok || op.Copy == "" {
			continue
		}
		head, hasHead := m.find(op.Copy)
		table, hasTable := m.find(op.Weight)
		if hasHead && !hasTable && !m.storesQuantized(op.Weight) {
			m.storedAs[op.Weight] = op.Copy
		} else if hasHead && !sameTensor(head, table) || m.storesQuantized(op.Copy) {
			op.Weight, op.Copy = op.Copy, ""
			node.Op = op
		}
	}
}

func sameTensor(a, b checkpoint.Tensor) bool {
	return a.DType == b.DType && slices.Equal(a.Shape, b.Shape) && slices.Equal(a.Strides, b.Strides) && bytes.Equal(a.Data, b.Data)
}

// Tensor returns the float tensor that a slice is part of, with its outputs as the first dimension.
func (m *Model) Tensor(slice autotp.Slice) (checkpoint.Tensor, error) {
	if m.files == nil {
		return m.randomTensor(slice), nil
	}
	tensor, ok := m.find(slice.Tensor)
	if newer, replaced := m.replaced[slice.Tensor]; replaced {
		tensor, ok = newer.Tensor, true
	}
	if !ok {
		return tensor, fmt.Errorf("%s: the checkpoint has no tensor %s", m.dir, slice.Tensor)
	}
	want := []int{slice.Height, slice.Width}
	if slice.Width == 0 {
		want = want[:1]
	} else if slice.Transposed {
		slices.Reverse(want)
	}
	if !slices.Equal(tensor.Shape, want) {
		return tensor, fmt.Errorf("%s: tensor %s has shape %v, but config.json implies %v", tensor.File, tensor.Name, tensor.Shape, want)
	}
	if _, ok := floatFormats[tensor.DType]; !ok {
		return tensor, fmt.Errorf("%s: tensor %s is %v; want F32, BF16 or F16", tensor.File, tensor.Name, tensor.DType)
	}
	if slice.Transposed {
		tensor.Shape, tensor.Strides = []int{slice.Height, slice.Width}, []int{tensor.Strides[1], tensor.Strides[0]}
	}
	return tensor, nil
}

// Check returns an error if a tensor is missing or misshapen, or if the model's body holds one that
// the graph does not use: the config would then describe another model. It returns the names of
// unused tensors outside the body, such as a value head.
func (m *Model) Check() (extra []string, err error) {
	if m.files == nil {
		return nil, nil
	}
	list, err := m.List()
	if err != nil {
		return nil, err
	}
	used, modules := map[string]bool{}, map[string]bool{}
	for _, weight := range list {
		names, err := m.storedNames(weight.Slice)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			used[name], modules[topModule(name)] = true, true
		}
	}
	for _, node := range m.Graph.Nodes {
		if op, ok := node.Op.(graph.Linear); ok {
			used[op.Copy] = true
		}
	}
	for _, name := range m.files.Names() {
		if used[name] || m.isUnused(name) {
			continue
		}
		if modules[topModule(name)] {
			tensor, _ := m.files.Tensor(name)
			return nil, fmt.Errorf("%s: tensor %s has no place in the model that config.json describes", tensor.File, name)
		}
		extra = append(extra, name)
	}
	return extra, nil
}

func (m *Model) isUnused(name string) bool {
	return slices.ContainsFunc(m.Graph.Unused, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// storedNames returns the tensors of the checkpoint that a slice is read from.
func (m *Model) storedNames(slice autotp.Slice) ([]string, error) {
	matrix := m.quantized[slice.Tensor]
	if matrix == nil {
		tensor, err := m.Tensor(slice)
		return []string{tensor.Name}, err
	}
	if bias, ok := m.emptyBias(matrix); ok {
		return append([]string{bias.Name}, matrix.Tensors...), nil
	}
	return matrix.Tensors, nil
}

func topModule(name string) string {
	module, _, _ := strings.Cut(name, ".")
	return module
}
