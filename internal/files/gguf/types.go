package gguf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cleave/cleave/cpukernels"
)

// A Type is a way to store a row of weights, a group of them at a time.
type Type struct {
	Name string
	// Format is that of the kernels which holds the weights exactly.
	Format cpukernels.Format
	// Group is the number of weights that take Bytes and share a scale. Block, unless 0, is the number that share a factor.
	Group, Bytes, Block int
	// Zero is the zero point of Int8 and Int4.
	Zero uint8
	// unpack is nil for floats.
	unpack func(group []byte, codes []uint8, grid *Grid)
}

// A Grid turns the codes of a group into weights, as the type's Format says.
type Grid struct {
	Scale, Offset               float32
	ScaleFactors, OffsetFactors [16]int8
}

var types = map[uint64]*Type{
	0:  {Name: "F32", Format: cpukernels.F32, Group: 1, Bytes: 4},
	1:  {Name: "F16", Format: cpukernels.F16, Group: 1, Bytes: 2},
	30: {Name: "BF16", Format: cpukernels.BF16, Group: 1, Bytes: 2},
	8:  {Name: "Q8_0", Format: cpukernels.Int8, Group: 32, Bytes: 34, Zero: 128, unpack: unpackQ80},
	2:  {Name: "Q4_0", Format: cpukernels.Int4, Group: 32, Bytes: 18, Zero: 8, unpack: unpackQ40},
	39: {Name: "MXFP4", Format: cpukernels.FP4, Group: 32, Bytes: 17, unpack: unpackMXFP4},
	3:  {Name: "Q4_1", Format: cpukernels.Nested4, Group: 32, Bytes: 20, Block: 32, unpack: unpackQ41},
	6:  {Name: "Q5_0", Format: cpukernels.Nested5, Group: 32, Bytes: 22, Block: 32, unpack: unpackQ50},
	7:  {Name: "Q5_1", Format: cpukernels.Nested5, Group: 32, Bytes: 24, Block: 32, unpack: unpackQ51},
	10: {Name: "Q2_K", Format: cpukernels.Nested4, Group: 256, Bytes: 84, Block: 16, unpack: unpackQ2K},
	11: {Name: "Q3_K", Format: cpukernels.Nested4, Group: 256, Bytes: 110, Block: 16, unpack: unpackQ3K},
	12: {Name: "Q4_K", Format: cpukernels.Nested4, Group: 256, Bytes: 144, Block: 32, unpack: unpackQ4K},
	13: {Name: "Q5_K", Format: cpukernels.Nested5, Group: 256, Bytes: 176, Block: 32, unpack: unpackQ5K},
	14: {Name: "Q6_K", Format: cpukernels.Nested6, Group: 256, Bytes: 210, Block: 16, unpack: unpackQ6K},
	20: {Name: "IQ4_NL", Format: cpukernels.Table4, Group: 32, Bytes: 18, Block: 32, unpack: unpackQ40},
	23: {Name: "IQ4_XS", Format: cpukernels.Table4, Group: 256, Bytes: 136, Block: 32, unpack: unpackIQ4XS},
}

var refusedTypes = map[uint64]string{
	9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 21: "IQ3_S", 22: "IQ2_S", 24: "I8", 25: "I16", 26: "I32",
	27: "I64", 28: "F64", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 40: "NVFP4", 41: "Q1_0", 42: "Q2_0", 43: "F8_E4M3",
}

func typeOf(id uint64) *Type {
	if known := types[id]; known != nil {
		return known
	}
	return &Type{Name: cmp.Or(refusedTypes[id], fmt.Sprint("number ", id))}
}

// typeNames lists the types that run.
func typeNames() string {
	var names []string
	for t := range maps.Values(types) {
		names = append(names, t.Name)
	}
	return strings.Join(slices.Sorted(slices.Values(names)), ", ")
}

func (t *Type) runs() bool { return t.Group > 0 }

// HasCodes tells the type from one of floats.
func (t *Type) HasCodes() bool { return t.unpack != nil }

func (t *Type) bytesOf(weights int) int { return weights / t.Group * t.Bytes }

// Unpack gives each code of one group of a row a byte.
func (t *Type) Unpack(row []byte, group int, codes []uint8, grid *Grid) {
	t.unpack(row[group*t.Bytes:][:t.Bytes], codes[:t.Group], grid)
}

// levels has what a scale multiplies, for the formats in which that is not the code less a zero point.
var levels = map[cpukernels.Format][]float32{
	cpukernels.FP4:    {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6},
	cpukernels.Table4: {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
}

// Expand appends the weights of some whole groups.
func (t *Type) Expand(weights []float32, data []byte) []float32 {
	if !t.HasCodes() {
		return cpukernels.Source{Format: t.Format, Data: data, Rows: len(data) / t.Bytes, RowStride: 1}.AppendColumn(weights)
	}
	table, zero, block := levels[t.Format], float32(t.Zero), cmp.Or(t.Block, t.Group)
	if t.Format == cpukernels.Nested6 {
		zero = 32
	}
	codes, grid := make([]uint8, t.Group), &Grid{ScaleFactors: [16]int8{1}}
	for group := range len(data) / t.Bytes {
		t.Unpack(data, group, codes, grid)
		for b := range t.Group / block {
			scale, offset := grid.Scale*float32(grid.ScaleFactors[b]), float32(grid.Offset*float32(grid.OffsetFactors[b]))
			for _, code := range codes[b*block:][:block] {
				level := float32(code) - zero
				if table != nil {
					level = table[code]
				}
				weights = append(weights, float32(scale*level)-offset)
			}
		}
	}
	return weights
}
