package source

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/checkpoint"
)

// A spool is a mapped temporary file without a name, so that not even a crash leaves it behind.
// What a rank does not read of a tensor is a hole in it. A nil spool holds nothing.
type spool struct {
	data    []byte
	holders int
}

// newSpool copies pieces of the tensors' data, calling release after each tensor. The caller is its
// first holder.
func newSpool(tensors map[string]checkpoint.Tensor, pieces map[string][]autotp.Range, release func()) (*spool, map[string]replacement, error) {
	file, err := os.CreateTemp("", "cleave-update-")
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return nil, nil, err
	}
	offsets, size := map[string]int{}, 0
	for name, ranges := range pieces {
		data := tensors[name].Data
		for _, piece := range slices.Compact(ranges) {
			if _, err := file.WriteAt(data[piece.From:piece.To], int64(size+piece.From)); err != nil {
				return nil, nil, err
			}
		}
		offsets[name], size = size, size+len(data)
		release()
	}
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	s, copies := &spool{holders: 1}, map[string]replacement{}
	if s.data, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE); err != nil {
		return nil, nil, err
	}
	for name, offset := range offsets {
		tensor := tensors[name]
		tensor.Data = s.data[offset:][:len(tensor.Data)]
		copies[name] = replacement{tensor, s}
	}
	return s, copies, nil
}

func (s *spool) hold() {
	if s != nil {
		s.holders++
	}
}

// release stops the pages that have been read from counting as resident.
func (s *spool) release() {
	_ = unix.Madvise(s.data, unix.MADV_DONTNEED) // a failure costs only memory
}

func (s *spool) drop() {
	if s == nil {
		return
	}
	if s.holders--; s.holders == 0 {
		_ = unix.Munmap(s.data) // a failure costs only addresses
	}
}
