package checkpoint

import (
	"fmt"
	"math"
)

// DType is the number format of a tensor's elements, which are little-endian.
type DType int

// The formats of safetensors whose elements fill whole bytes.
const (
	F32 DType = iota
	BF16
	F16
	F64
	I8
	U8
	I16
	U16
	I32
	U32
	I64
	U64
	Bool
	C64
	F8E4M3
	F8E5M2
	F8E4M3FNUZ
	F8E5M2FNUZ
	F8E8M0
)

var dtypes = [...]struct {
	name  string // in a safetensors header
	torch string // in the torch module
	size  int
}{
	F32:        {"F32", "float32", 4},
	BF16:       {"BF16", "bfloat16", 2},
	F16:        {"F16", "float16", 2},
	F64:        {"F64", "float64", 8},
	I8:         {"I8", "int8", 1},
	U8:         {"U8", "uint8", 1},
	I16:        {"I16", "int16", 2},
	U16:        {"U16", "uint16", 2},
	I32:        {"I32", "int32", 4},
	U32:        {"U32", "uint32", 4},
	I64:        {"I64", "int64", 8},
	U64:        {"U64", "uint64", 8},
	Bool:       {"BOOL", "bool", 1},
	C64:        {"C64", "complex64", 8},
	F8E4M3:     {"F8_E4M3", "float8_e4m3fn", 1},
	F8E5M2:     {"F8_E5M2", "float8_e5m2", 1},
	F8E4M3FNUZ: {"F8_E4M3FNUZ", "float8_e4m3fnuz", 1},
	F8E5M2FNUZ: {"F8_E5M2FNUZ", "float8_e5m2fnuz", 1},
	F8E8M0:     {"F8_E8M0", "float8_e8m0fnu", 1},
}

// String returns the format's name in a safetensors header.
func (d DType) String() string { return dtypes[d].name }

// Size returns the bytes in one element.
func (d DType) Size() int { return dtypes[d].size }

func parseDType(name string) (DType, error) {
	for d := range dtypes {
		if dtypes[d].name == name {
			return DType(d), nil
		}
	}
	return 0, fmt.Errorf("unsupported dtype %.40q", name)
}

// Half returns the number that some bits are in F16, or NaN if it is not finite.
func Half(bits uint16) float32 {
	if bits&0x7c00 == 0x7c00 {
		return float32(math.NaN())
	}
	return math.Float32frombits(uint32(bits)&0x8000<<16|uint32(bits)&0x7fff<<13) * 0x1p112 // moves the exponent's bias
}
