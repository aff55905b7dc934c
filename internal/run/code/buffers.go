package code

import (
	"github.com/cleave/cleave/cpukernels"
)

// A Buffer has rows of activations.
type Buffer struct {
	Stride int
	// Picks is 0 for a row a token. Otherwise each token has that many rows, one for each of its
	// experts, and the rows are sorted by expert.
	Picks int
	// Shared marks one that the host reads or writes, and InBody one that needs room for every token
	// of a step and not only for those whose logits are wanted.
	Shared, InBody bool
	// Reserved marks one that holds a single value.
	Reserved bool
}

// Floats is the buffer's size.
func (b Buffer) Floats(limits Limits) int {
	if !b.InBody {
		limits.Tokens = limits.Logits
	}
	return limits.Tokens * max(b.Picks, 1) * b.Stride
}

// ActivationBytes is the size of all buffers.
func (l *Listing) ActivationBytes(limits Limits) (total int64) {
	for _, b := range l.Buffers {
		total += 4 * int64(b.Floats(limits))
	}
	return total
}

// TouchedBytes is what a short request makes resident of the buffers, which lie on huge pages.
func (l *Listing) TouchedBytes() (total int64) {
	const hugePage, shortPrompt = 2 << 20, 16
	for _, b := range l.Buffers {
		if b.Floats(Limits{LeastTokens, LeastTokens}) > MostFloatsOnHeap {
			total += (4*int64(b.Floats(Limits{shortPrompt, 1})) + hugePage - 1) / hugePage * hugePage
		}
	}
	return total
}

// MostFloatsOnHeap is the size up to which a buffer is not worth a huge page.
const MostFloatsOnHeap = 1 << 16

// A Value is some columns of a buffer. The zero Value is no operand.
type Value struct {
	// Buffer is one more than an index of Listing.Buffers.
	Buffer        int
	Offset, Width int
}

func (v Value) String() string {
	return when(v.Buffer > 0, "b%d[%d:%d]", v.Buffer, v.Offset, v.Offset+v.Width)
}

// Columns returns a part of v.
func (v Value) Columns(from, width int) Value { return Value{v.Buffer, v.Offset + from, width} }

func (v Value) last(width int) Value { return v.Columns(v.Width-width, width) }

func wholePanels(width int) int {
	return (width + cpukernels.PanelWidth - 1) / cpukernels.PanelWidth * cpukernels.PanelWidth
}

// padded is a buffer into which a product may write.
func padded(width, picks int) Buffer {
	// The extra cache line keeps the rows of a tile out of each other's cache sets.
	const line = 16
	return Buffer{Stride: wholePanels(width) + line, Picks: picks}
}

// take returns a value whose buffer is not taken again until the action in hand has been lowered, and
// then until its readers have.
func (c *lowerer) take(width int, like Buffer) Value {
	v := Value{Width: width}
	for i, b := range c.Buffers {
		if c.readers[i+1] == 0 && !c.recent[i+1] && !b.Reserved && b.Stride == like.Stride && b.Picks == like.Picks {
			v.Buffer = i + 1
			break
		}
	}
	if v.Buffer == 0 {
		v = c.newBuffer(width, like)
	}
	c.readers[v.Buffer]++
	c.taken = append(c.taken, v)
	c.buffer(v).InBody = c.buffer(v).InBody || c.inBody
	return v
}

func (c *lowerer) newBuffer(width int, like Buffer) Value {
	c.Buffers = append(c.Buffers, like)
	return Value{len(c.Buffers), 0, width}
}

func (c *lowerer) buffer(v Value) *Buffer { return &c.Buffers[v.Buffer-1] }

func (c *lowerer) share(values ...Value) {
	for _, v := range values {
		c.buffer(v).Shared = true
	}
}

func (c *lowerer) idle() (indices []int) {
	for i, b := range c.Buffers {
		if c.readers[i+1] == 0 && !b.Reserved {
			indices = append(indices, i)
		}
	}
	return indices
}

func (c *lowerer) live() (values []Value) {
	for i, b := range c.Buffers {
		if c.readers[i+1] > 0 && !b.Reserved {
			values = append(values, Value{i + 1, 0, b.Stride})
		}
	}
	return values
}
