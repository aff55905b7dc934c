package quant

import "github.com/cleave/cleave/internal/files/checkpoint"

// These end the names of the two tensors in which MXFP4 holds a weight.
const (
	BlocksSuffix = "_blocks"
	ScalesSuffix = "_scales"
)

// mxfp4 stores blocks of 32 E2M1 codes, the low nibble first, and an exponent for each block.
type mxfp4 struct{}

var mxfp4Scheme = scheme{bits: 4, minifloat: true, group: 32}

func (mxfp4) expect(module Module) (scheme, bool) { return mxfp4Scheme, module.Kind == Expert }

func (mxfp4) open(module Module, r *reader) *Matrix {
	if !r.has("weight" + BlocksSuffix) {
		return nil
	}
	m, bytes := newMatrix(module, mxfp4Scheme), []checkpoint.DType{checkpoint.U8}
	blocks := r.take("weight"+BlocksSuffix, bytes, m.Height, m.groups(), m.group/2)
	block, pair := apart(blocks, 1), apart(blocks, 2)
	m.codes = field{data: blocks.Data, row: apart(blocks, 0), column: func(i int) int { return block(i/m.group) + pair(i%m.group/2) + i%2*4 }}
	m.scales, m.zeros = r.take("weight"+ScalesSuffix, bytes, m.Height, m.groups()), constant(0)
	m.scales.DType = checkpoint.F8E8M0
	return m
}
