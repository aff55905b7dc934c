package checkpoint

import (
	"fmt"
	"slices"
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

// Unstack replaces a 3-D tensor, if there is one of that name, by views of it. For each index of its
// first dimension, parts names the views that share that matrix's rows equally.
func (c *Checkpoint) Unstack(name string, parts [][]string) error {
	stack, found := c.tensors[name]
	if !found {
		return nil
	}
	if len(stack.Shape) != 3 || len(stack.Data) == 0 || stack.Shape[0] != len(parts) || stack.Shape[1]%len(parts[0]) != 0 {
		return fmt.Errorf("%s: tensor %s has shape %v, which is no stack of %d × %d matrices", stack.File, name, stack.Shape, len(parts), len(parts[0]))
	}
	rows, columns, size := stack.Shape[1]/len(parts[0]), stack.Shape[2], stack.DType.Size()
	for i, names := range parts {
		for j, part := range names {
			if _, taken := c.tensors[part]; taken {
				return fmt.Errorf("%s: tensor %s is stored both alone and within %s", stack.File, part, name)
			}
			first := i*stack.Strides[0] + j*rows*stack.Strides[1]
			last := first + (rows-1)*stack.Strides[1] + (columns-1)*stack.Strides[2]
			c.tensors[part] = Tensor{
				Name: part, File: stack.File, DType: stack.DType, Shape: []int{rows, columns}, Strides: stack.Strides[1:],
				Data: slices.Clip(stack.Data[first*size : (last+1)*size]),
			}
		}
	}
	delete(c.tensors, name)
	return nil
}
