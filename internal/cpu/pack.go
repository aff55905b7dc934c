package cpu

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/weights"
)

// A slab is an arena of matrices that were packed together. It ends with the last of them.
type slab struct {
	*cpukernels.Arena
	matrices int
}

// next is the address of what the slab gives out next.
func (s *slab) next() *byte { return unsafe.SliceData(s.Bytes(0)) }

// placed is a packed matrix and its memory.
type placed struct {
	packed *cpukernels.Matrix
	slab   *slab
	memory []byte
}

// freeAll returns the memory of matrices, also where others keep their slab alive.
func freeAll(matrices []placed) {
	for _, m := range matrices {
		if m.slab != nil {
			m.slab.matrices--
		}
	}
	page := os.Getpagesize()
	for _, m := range matrices {
		skipped := int(-address(unsafe.SliceData(m.memory))) & (page - 1)
		if m.slab != nil && m.slab.matrices == 0 {
			m.slab.Close()
		} else if pages := (len(m.memory) - skipped) / page; pages > 0 {
			_ = unix.Madvise(m.memory[skipped:][:pages*page], unix.MADV_DONTNEED) // a failure costs only memory
		}
	}
}

func address(p *byte) uintptr { return uintptr(unsafe.Pointer(p)) }

func packedBytes(model *weights.Model, products []*product) (total int64) {
	for _, p := range products {
		total += model.Layout(p.Matrix).Bytes()
	}
	return total
}

// pack returns a new matrix for each product, in one slab. After each it reports the bytes so far.
func (b *Backend) pack(model *weights.Model, products []*product, progress func(done int64)) ([]placed, error) {
	if len(products) == 0 {
		return nil, nil
	}
	var room, done int64
	for _, p := range products {
		packed := model.Layout(p.Matrix)
		room += packed.Bytes() + 4*int64(packed.Outputs+packed.Inputs) + 1024 // a bias, an order, alignment
	}
	arena, err := cpukernels.NewArena(room)
	if err != nil {
		return nil, err
	}
	s, matrices := &slab{arena, len(products)}, make([]placed, len(products))
	for i, p := range products {
		start := s.next()
		packed, err := b.packProduct(arena, model, p)
		if err != nil {
			arena.Close()
			return nil, err
		}
		matrices[i] = placed{packed, s, unsafe.Slice(start, address(s.next())-address(start))}
		done += model.Layout(p.Matrix).Bytes()
		progress(done)
	}
	return matrices, nil
}

func (b *Backend) packProduct(arena *cpukernels.Arena, model *weights.Model, p *product) (*cpukernels.Matrix, error) {
	if err := b.comm.Err(); err != nil {
		return nil, err
	}
	w, err := model.Weights(p.Matrix)
	if err != nil {
		return nil, err
	}
	if w.Bias, err = stackedBias(model, p); err != nil {
		return nil, err
	}
	return b.pool.Pack(arena, w)
}

// stackedBias has zeros for the parts without a bias, and is nil if none has one.
func stackedBias(model *weights.Model, p *product) ([]float32, error) {
	if !slices.ContainsFunc(p.biases, func(bias *autotp.Slice) bool { return bias != nil }) {
		return nil, nil
	}
	var stacked []float32
	for i, slice := range p.biases {
		if slice == nil {
			stacked = append(stacked, make([]float32, p.Parts[i].RowCount())...)
			continue
		}
		bias, err := model.Vector(*slice)
		if err != nil {
			return nil, err
		}
		stacked = append(stacked, bias...)
	}
	return stacked, nil
}
