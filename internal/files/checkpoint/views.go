package checkpoint

import (
	"fmt"
	"slices"

	"github.com/cleave/cleave/models/graph"
)

// Rename gives a tensor another name, unless it is missing or the name is taken.
func (c *Checkpoint) Rename(from, to string) {
	t, found := c.tensors[from]
	if _, taken := c.tensors[to]; found && !taken {
		delete(c.tensors, from)
		t.Name = to
		c.tensors[to] = t
	}
}

// Unstack replaces a tensor, if there is one of that name, by views of it. For each index of its first
// dimension, parts names the views that share the second equally.
func (c *Checkpoint) Unstack(name string, parts [][]string, layout graph.StackLayout) error {
	stack, found := c.tensors[name]
	if !found {
		return nil
	}
	shape, strides, sharers := slices.Clone(stack.Shape), slices.Clone(stack.Strides), len(parts[0])
	if layout.Transposed && len(shape) == 3 {
		slices.Reverse(shape[1:])
		slices.Reverse(strides[1:])
	}
	if len(shape) < 2 || len(stack.Data) == 0 || shape[0] != len(parts) || shape[1]%sharers != 0 {
		return fmt.Errorf("%s: tensor %s has shape %v, which is no stack of %d × %d tensors", stack.File, name, stack.Shape, len(parts), sharers)
	}
	shape[1] /= sharers
	apart, extent, size := shape[1]*strides[1], 1, stack.DType.Size()
	if layout.Alternate {
		apart, strides[1] = strides[1], strides[1]*sharers
	}
	for i := 1; i < len(shape); i++ {
		extent += (shape[i] - 1) * strides[i]
	}
	for i, names := range parts {
		for j, part := range names {
			if _, taken := c.tensors[part]; taken {
				return fmt.Errorf("%s: tensor %s is stored both alone and within %s", stack.File, part, name)
			}
			data := slices.Clip(stack.Data[(i*strides[0]+j*apart)*size:][:extent*size])
			c.tensors[part] = Tensor{Name: part, File: stack.File, DType: stack.DType, Shape: shape[1:], Strides: strides[1:], Data: data}
		}
	}
	delete(c.tensors, name)
	return nil
}
