package quant

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/cleave/cleave/internal/files/checkpoint"
)

// A reader finds and checks the tensors of one module. It keeps its first error, so a format reads
// straight through.
type reader struct {
	module Module
	find   func(name string) (checkpoint.Tensor, bool)
	used   []string
	err    error
}

var (
	wordTypes  = []checkpoint.DType{checkpoint.I32}
	byteTypes  = []checkpoint.DType{checkpoint.I8}
	indexTypes = []checkpoint.DType{checkpoint.I32, checkpoint.I64}
	floatTypes = []checkpoint.DType{checkpoint.F16, checkpoint.BF16, checkpoint.F32}
)

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// peek looks up one of the module's tensors without using it.
func (r *reader) peek(part string) (checkpoint.Tensor, bool) {
	return r.find(r.module.Name + "." + part)
}

func (r *reader) has(part string) bool {
	_, ok := r.peek(part)
	return ok
}

func (r *reader) take(part string, types []checkpoint.DType, shape ...int) checkpoint.Tensor {
	return r.takeNamed(r.module.Name+"."+part, types, shape...)
}

func (r *reader) takeNamed(name string, types []checkpoint.DType, shape ...int) checkpoint.Tensor {
	tensor, ok := r.find(name)
	switch {
	case !ok:
		r.fail(fmt.Errorf("the checkpoint has no tensor %s", name))
	case !slices.Contains(types, tensor.DType):
		r.fail(fmt.Errorf("tensor %s is %v; want one of %v", tensor.Name, tensor.DType, types))
	case !slices.Equal(tensor.Shape, shape):
		r.fail(fmt.Errorf("tensor %s has shape %v, but config.json implies %v", tensor.Name, tensor.Shape, shape))
	}
	if r.err != nil {
		return checkpoint.Tensor{Strides: make([]int, len(shape))}
	}
	r.used = append(r.used, tensor.Name)
	return tensor
}

// groupIndex reads the group of each input, if stored. It returns nil where they come in order.
func (r *reader) groupIndex(part string, m *Matrix) []int32 {
	if !r.has(part) {
		if m.reordered {
			r.fail(fmt.Errorf("the checkpoint has no tensor %s.%s, which act-order needs", m.Name, part))
		}
		return nil
	}
	tensor := r.take(part, indexTypes, m.Width)
	if r.err != nil {
		return nil
	}
	index, inOrder, unset := make([]int32, m.Width), true, true
	for column := range index {
		index[column] = int32(max(min(integerAt(tensor, column), math.MaxInt32), -2))
		inOrder, unset = inOrder && int(index[column]) == column/m.group, unset && index[column] == -1
	}
	if inOrder || unset {
		return nil
	}
	if slices.Min(index) < 0 || int(slices.Max(index)) >= m.groups() {
		r.fail(fmt.Errorf("tensor %s names a group outside 0 to %d", tensor.Name, m.groups()-1))
	}
	return index
}

func integerAt(vector checkpoint.Tensor, i int) int64 {
	data := vector.Data[i*vector.Strides[0]*vector.DType.Size():]
	if vector.DType == checkpoint.I64 {
		return int64(binary.LittleEndian.Uint64(data))
	}
	return int64(int32(binary.LittleEndian.Uint32(data)))
}

// floatAt reads the element at an offset from the first.
func floatAt(tensor *checkpoint.Tensor, offset int) float32 {
	if tensor.DType == checkpoint.F32 {
		return math.Float32frombits(binary.LittleEndian.Uint32(tensor.Data[4*offset:]))
	}
	if tensor.DType == checkpoint.F8E8M0 {
		return math.Float32frombits(max(uint32(tensor.Data[offset])<<23, 1<<22))
	}
	half := binary.LittleEndian.Uint16(tensor.Data[2*offset:])
	if tensor.DType == checkpoint.BF16 {
		return math.Float32frombits(uint32(half) << 16)
	}
	return checkpoint.Half(half)
}

func transposed(t checkpoint.Tensor) checkpoint.Tensor {
	t.Strides = []int{t.Strides[1], t.Strides[0]}
	return t
}

// A field is a table of 4-bit or 8-bit numbers. However a format packs them, a number's position
// in bits is the sum of a term for its row and a term for its column.
type field struct {
	data        []byte
	row, column func(int) int
	// offset makes signed numbers unsigned.
	offset uint8
	// wordOffset is added to a number's whole 32-bit word, carries included.
	wordOffset uint32
}

// apart places elements a whole number of words or bytes apart.
func apart(t checkpoint.Tensor, dimension int) func(int) int {
	step := 8 * t.DType.Size() * t.Strides[dimension]
	return func(i int) int { return i * step }
}

// packed places neighbours in one word, from its low bits up.
func packed(t checkpoint.Tensor, dimension, bits int) func(int) int {
	word, perWord := apart(t, dimension), 32/bits
	return func(i int) int { return word(i/perWord) + i%perWord*bits }
}

// constant is a field with one value.
func constant(value int) field {
	nowhere := func(int) int { return 0 }
	return field{data: []byte{uint8(value)}, row: nowhere, column: nowhere}
}

// at reads the number at a position in bits.
func (f *field) at(position int, mask uint8) uint8 {
	if f.wordOffset != 0 {
		return uint8((binary.LittleEndian.Uint32(f.data[position/32*4:])+f.wordOffset)>>(position%32)) & mask
	}
	return (f.data[position>>3]>>(position&7) + f.offset) & mask
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }
