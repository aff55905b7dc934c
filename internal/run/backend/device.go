package backend

import (
	"errors"

	"github.com/cleave/cleave/cpukernels"
)

// ErrMemory marks a model that does not fit.
var ErrMemory = errors.New("not enough memory")

// A Device holds one rank's memory and runs its kernels. It knows nothing of graphs, ranks or
// checkpoints, and belongs to one locked thread.
//
// Kernels run in order, but perhaps after they have returned. Only Fetch waits for them, and
// reports the first that failed.
type Device interface {
	// Kernels names the code that it runs. Devices with the same name give the same bits.
	Kernels() string

	// Allocate returns room for floats. The host can reach them only if they are shared.
	Allocate(floats int, shared bool) (*Block, error)
	// Pack returns a matrix for each layout, or none. It reads the weights one after another.
	Pack(layouts []cpukernels.Layout, read func(i int) (cpukernels.Weights, error)) ([]Matrix, error)
	// ReserveCache sets the size of the KV cache, whose pages take memory when they are first used.
	ReserveCache(pages, pageBytes int) error

	// Fetch waits for the kernels so far, and then x.OnHost has what they left in x, which may be empty.
	Fetch(x Rows) error
	// Send gives later kernels what the host wrote to x.OnHost. The host leaves that alone until the next Fetch.
	Send(x Rows)

	// Begin starts a step: it copies pages, and keeps what Attend needs.
	Begin(step *Step)
	// Attend takes the layer's part of each page from pageOffset on.
	Attend(y, q, k, v Rows, a *cpukernels.Attention, pageOffset int)
	Clear(y Rows)

	// The rest are those of cpukernels.Pool. The zero Rows stand for no operand.
	MatMul(y, x Rows, m Matrix, pick []int32)
	Lookup(y Rows, m Matrix, ids []int32, firstID int)
	Moments(totals, x Rows)
	Normalize(y, x Rows, n Norm)
	Rotate(y, x, angles Rows, headSize int, interleaved bool)
	Activate(y, x, times Rows, fn cpukernels.Activation)
	Add(y, base, x Rows, by float32)
	AddToRows(y Rows, rows []int32, x Rows, weights []float32)
	Clamp(y, x Rows, limit float32)

	// Close comes after every block and matrix has been freed.
	Close()
}

// A Matrix is packed weights on a device.
type Matrix interface {
	// Bytes is the memory that a product reads.
	Bytes() int64
	Free()
}

// A Block is floats on a device.
type Block struct {
	// Host is the floats themselves on the CPU, and a copy for Fetch and Send elsewhere.
	Host []float32
	// Address is where they are in a GPU's memory.
	Address uint64
	Free    func()
}

// Rows are Count rows of Width floats of a block, Stride floats apart and from Offset on.
type Rows struct {
	Block                        *Block
	Offset, Count, Width, Stride int
}

// Empty reports whether there are no floats.
func (r Rows) Empty() bool { return r.Count == 0 || r.Width == 0 }

// Extent counts the floats from the first to the last.
func (r Rows) Extent() int {
	if r.Empty() {
		return 0
	}
	return (r.Count-1)*r.Stride + r.Width
}

// OnHost returns the host's view of rows of a shared block.
func (r Rows) OnHost() cpukernels.Rows {
	if r.Block == nil {
		return cpukernels.Rows{}
	}
	return cpukernels.Rows{Data: r.Block.Host[r.Offset:], Count: r.Count, Width: r.Width, Stride: r.Stride}
}

// Norm is cpukernels.Norm with its vectors on a device.
type Norm struct {
	Unit, WholeWidth     int
	Centered             bool
	Eps                  float32
	Weight, Bias, Totals Rows
}
