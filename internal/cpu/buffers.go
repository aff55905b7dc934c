package cpu

import (
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
)

// A buffer has a row for each token of a step.
type buffer struct {
	data   []float32
	stride int
	// readers counts, while compiling, the operations that have yet to read it.
	readers int
}

// A value is some columns of a buffer.
type value struct {
	*buffer
	offset, width int
}

func (b *Backend) rows(v value) cpukernels.Rows { return v.rows(b.count) }

func (v value) rows(count int) cpukernels.Rows {
	return cpukernels.Rows{Data: v.data[v.offset:], Count: count, Width: v.width, Stride: v.stride}
}

func (v value) fromRow(row int) value { return value{v.buffer, v.offset + row*v.stride, v.width} }

// buffers hands out buffers while compiling, and reuses those that nothing will read again.
type buffers []*buffer

// take returns a value whose buffer stays its own until the given number of readers are done.
func (all *buffers) take(width, readers int) value {
	return all.takeStrided(width, paddedStride(width), readers)
}

func paddedStride(width int) int {
	// The extra cache line keeps the rows of a tile out of each other's cache sets.
	const line = 16
	return (width+cpukernels.PanelWidth-1)/cpukernels.PanelWidth*cpukernels.PanelWidth + line
}

func (all *buffers) takeStrided(width, stride, readers int) value {
	for _, buf := range *all {
		if buf.readers == 0 && buf.stride == stride {
			buf.readers = readers
			return value{buf, 0, width}
		}
	}
	buf := &buffer{stride: stride, readers: readers}
	*all = append(*all, buf)
	return value{buf, 0, width}
}

func (all buffers) live() []*buffer {
	var live []*buffer
	for _, buf := range all {
		if buf.readers > 0 {
			live = append(live, buf)
		}
	}
	return live
}

// allocate gives the buffers their memory, of which only the rows that steps use become resident.
func (b *Backend) allocate(all buffers) error {
	var size int64
	for _, buf := range all {
		size += 4*int64(buf.stride)*backend.MaxTokens + 64
	}
	arena, err := b.newArena(size)
	if err != nil {
		return err
	}
	for _, buf := range all {
		buf.data = arena.Floats(buf.stride * backend.MaxTokens)
	}
	return nil
}
