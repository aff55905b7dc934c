package checkpoint

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// Writer streams one safetensors file, so that a model need never be in memory whole.
type Writer struct {
	out           io.Writer
	written, size int64
}

// NewWriter writes the header for the tensors, of which it reads Name, DType and Shape. The caller
// then writes their elements, dense and in that order, in pieces of any size, and calls Close.
// Putting wider formats first keeps every tensor aligned.
func NewWriter(out io.Writer, tensors []Tensor) (*Writer, error) {
	// transformers 4 refuses a file that does not name its framework.
	fields := map[string]any{metadataKey: map[string]string{"format": "pt"}}
	offset := 0
	for _, t := range tensors {
		if _, taken := fields[t.Name]; taken {
			return nil, fmt.Errorf("tensor %q: the name is already in use", t.Name)
		}
		size, err := byteSize(t.DType, t.Shape)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		shape := append([]int{}, t.Shape...) // a scalar's must be [], not null
		fields[t.Name] = headerEntry{DType: t.DType.String(), Shape: shape, Offsets: []int{offset, offset + size}}
		offset += size
	}
	header, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	header = append(header, bytes.Repeat([]byte{' '}, -len(header)&7)...) // the data starts 8-byte aligned
	if _, err := out.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return nil, err
	}
	return &Writer{out: out, size: int64(offset)}, nil
}

// Write appends to the tensors' data.
func (w *Writer) Write(p []byte) (int, error) {
	if int64(len(p)) > w.size-w.written {
		return 0, fmt.Errorf("more tensor data than the %d bytes that the header declares", w.size)
	}
	n, err := w.out.Write(p)
	w.written += int64(n)
	return n, err
}

// Close checks that all the data came. It leaves the underlying writer open.
func (w *Writer) Close() error {
	if w.written != w.size {
		return fmt.Errorf("%d bytes of tensor data, but the header declares %d", w.written, w.size)
	}
	return nil
}
