package program

import (
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
)

// A buffer has a row for each token of a step.
type buffer struct {
	block  *backend.Block
	stride int
	// shared marks one that the host reads or writes.
	shared bool
	// readers counts, while compiling, the operations that have yet to read it.
	readers int
}

// A value is some columns of a buffer.
type value struct {
	*buffer
	offset, width int
}

func (b *Program) rows(v value) backend.Rows { return v.rows(b.count) }

func (v value) rows(count int) backend.Rows {
	return backend.Rows{Block: v.block, Offset: v.offset, Count: count, Width: v.width, Stride: v.stride}
}

func (v value) last(width int) value { return value{v.buffer, v.offset + v.width - width, width} }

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

func (all buffers) allocate(device backend.Device) (err error) {
	for _, buf := range all {
		if buf.block, err = device.Allocate(buf.stride*backend.MaxTokens, buf.shared); err != nil {
			return err
		}
	}
	return nil
}

func (all buffers) free() {
	for _, buf := range all {
		if buf.block != nil {
			buf.block.Free()
		}
	}
}
