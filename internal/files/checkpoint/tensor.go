package checkpoint

import "fmt"

const (
	maxDims = 16
	// maxBytes is beyond any tensor, and small enough that a sum of maxDims such sizes fits an int.
	maxBytes = 1 << 48
)

// Tensor is a view of a checkpoint file. Callers must not change its slices.
type Tensor struct {
	Name, File     string
	DType          DType
	Shape, Strides []int // in elements
	// Data runs from the first element to the last. It is mapped read-only, may be unaligned,
	// and is valid until the Checkpoint is closed.
	Data []byte
}

// byteSize returns the size of a dense tensor, refusing shapes whose arithmetic would overflow.
func byteSize(dtype DType, shape []int) (int, error) {
	if len(shape) > maxDims {
		return 0, fmt.Errorf("%d dimensions, over the limit of %d", len(shape), maxDims)
	}
	size, empty := dtype.Size(), false
	for _, n := range shape {
		if n < 0 || n > maxBytes/size {
			return 0, fmt.Errorf("impossible shape %v", shape)
		}
		// An empty tensor's other dimensions still make its strides, so they are bounded too.
		size, empty = size*max(n, 1), empty || n == 0
	}
	if empty {
		return 0, nil
	}
	return size, nil
}

func denseStrides(shape []int) []int {
	strides := make([]int, len(shape))
	step := 1
	for i := len(shape) - 1; i >= 0; i-- {
		strides[i] = step
		step *= max(shape[i], 1)
	}
	return strides
}
