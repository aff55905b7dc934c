package weights

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/checkpoint"
)

// randomTensor is a window on a run of normal numbers, each row starting a little after the last.
// That costs no time or memory to make, and packing still gives every weight a place of its own.
func (m *Model) randomTensor(slice autotp.Slice) checkpoint.Tensor {
	const (
		rowStride = 3
		starts    = 1 << 18
		deviation = 0.02
	)
	tensor := checkpoint.Tensor{Name: slice.Tensor, DType: checkpoint.BF16}
	if slice.Width == 0 && strings.HasSuffix(slice.Tensor, ".weight") {
		tensor.Strides, tensor.Data = []int{0}, appendBF16(nil, 1) // a norm's scale
		return tensor
	}
	for need := 2 * (starts + slice.Height*rowStride + slice.Width); len(m.noise) < need; {
		random := rand.New(rand.NewPCG(1, uint64(len(m.noise))))
		for range 1 << 16 {
			m.noise = appendBF16(m.noise, float32(random.NormFloat64()*deviation))
		}
	}
	hash := fnv.New32()
	hash.Write([]byte(slice.Tensor))
	tensor.Strides, tensor.Data = []int{rowStride, 1}, m.noise[2*(hash.Sum32()%starts):]
	return tensor
}

func appendBF16(data []byte, x float32) []byte {
	return binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(x)>>16))
}
