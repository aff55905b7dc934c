package source

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
)

// A Live source reads as its Source does, but for the tensors that updates have replaced.
type Live struct {
	Source
	replaced map[string]replacement
}

// A replacement is a tensor of an update. Once that is committed, its Data has only what Keep saved.
type replacement struct {
	checkpoint.Tensor
	in *spool
}

// Format is that of a tensor's latest update.
func (l *Live) Format(slice autotp.Slice) cpukernels.Format {
	if newer, replaced := l.replaced[slice.Tensor]; replaced {
		return floatFormats[newer.DType]
	}
	return l.Source.Format(slice)
}

// Floats returns a tensor's latest update.
func (l *Live) Floats(slice autotp.Slice) (checkpoint.Tensor, error) {
	if newer, replaced := l.replaced[slice.Tensor]; replaced {
		return orient(newer.Tensor, slice)
	}
	return l.Source.Floats(slice)
}

// Close also frees the copies that updates have left.
func (l *Live) Close() error {
	for _, tensor := range l.replaced {
		tensor.in.drop()
	}
	l.replaced = nil
	return l.Source.Close()
}
