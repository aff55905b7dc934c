package cpukernels

// #include "ops.h"
import "C"

// A Format is a way to hold numbers.
type Format int

// The formats. Int8 and Int4 are unsigned codes with a scale and a zero point for each group.
const (
	F32  Format = C.CK_F32
	F16  Format = C.CK_F16
	BF16 Format = C.CK_BF16
	Int8 Format = C.CK_INT8
	Int4 Format = C.CK_INT4

	// FP8 is E4M3 codes with a scale for each group. FP4 is E2M1 codes whose scales are powers of two, as
	// in MXFP4. Both are packed only from codes.
	FP8 Format = C.CK_FP8
	FP4 Format = C.CK_FP4

	// These have nested scales, as GGUF's types do, and are packed only from codes. A group's scale is an fp16
	// value, which each Block of the group multiplies by a small factor. A weight of Nested4 or Nested5 is that
	// times its code, less an offset of the same kind. One of Nested6 is that times its code less 32, and
	// one of Table4 that times the level which IQ4_NL gives its code.
	Nested4 Format = C.CK_NESTED4
	Nested5 Format = C.CK_NESTED5
	Nested6 Format = C.CK_NESTED6
	Table4  Format = C.CK_TABLE4

	bf12   Format = C.CK_BF12
	short4 Format = C.CK_SHORT4
)

// PanelWidth is the number of outputs that are packed together. A product may write up to the next
// multiple of it, so the stride of its result has to reach that far.
const PanelWidth = C.CK_PANEL

func (f Format) integer() bool    { return f == Int8 || f == Int4 }
func (f Format) nested() bool     { return f >= Nested4 }
func (f Format) hasOffsets() bool { return f == Nested4 || f == Nested5 }
func (f Format) quantized() bool  { return f.integer() || f.nested() || f == FP8 || f == FP4 }

// A Layout is the shape and format of a packed matrix.
type Layout struct {
	Format  Format
	Outputs int
	// The matrix takes Inputs columns of its source, from FirstInput on.
	FirstInput, Inputs int
	// Group is the number of source columns that share a scale: 32, 64 or 128 to quantize while
	// packing, and for ready codes any larger power of two as well.
	Group int
	// Block is the number that share a factor of nested scales: 16 for Nested6, 16 or 32 for Nested4, and else 32.
	Block int
	// ShortGrids holds each grid of Int4 in 12 bits in place of 24. The scales of a row then have to be among 256 values,
	// as those are that are chosen with a Feedback.
	ShortGrids bool
}

// geometry fills in all of a matrix but its memory.
func (l Layout) geometry() C.ck_matrix {
	m := C.ck_matrix{format: C.int(l.Format), outputs: C.int(l.Outputs), inputs: C.int(l.Inputs)}
	if l.ShortGrids {
		require(l.Format == Int4, "only Int4 has short grids")
		m.format = C.int(short4)
	}
	rungInputs := int(C.ck_rung_inputs(m.format))
	packed := roundUp(l.Inputs, rungInputs)
	if l.Inputs == 0 {
		l.FirstInput = 0
	}
	if l.Format.quantized() {
		block := min(l.Group, activationBlock)
		if l.Format.nested() {
			require(l.Block == 16 && (l.Format == Nested4 || l.Format == Nested6) || l.Block == 32 && l.Format != Nested6, "the format has no such block")
			block = l.Block
		}
		lead := l.FirstInput % block
		packed = roundUp(lead+l.Inputs, block)
		m.block, m.lead, m.first_block = C.int(block), C.int(lead), C.int(l.FirstInput%l.Group/block)
		m.groups = C.int(ceilDiv(l.FirstInput%l.Group+l.Inputs, l.Group))
		for block<<m.group_shift < l.Group {
			m.group_shift++
		}
	}
	m.packed_inputs = C.int(packed)
	m.panel_bytes = C.size_t(packed / rungInputs * int(C.ck_rung_bytes(m.format)))
	return m
}

// activationBlock is the most activations that share a scale. An outlier coarsens only its block.
const activationBlock = 64

func panels(m *C.ck_matrix) int    { return ceilDiv(int(m.outputs), PanelWidth) }
func rungBytes(m *C.ck_matrix) int { return panels(m) * int(m.panel_bytes) }
func gridBytes(m *C.ck_matrix) int { return panels(m) * int(C.ck_panel_grid_bytes(m)) }

// Bytes is the most memory that the packed weights take, without a bias.
func (l Layout) Bytes() int64 {
	m := l.geometry()
	return int64(rungBytes(&m) + gridBytes(&m))
}

// Room is the most that packing takes of an arena: Bytes, a bias, an order and alignment.
func (l Layout) Room() int64 { return l.Bytes() + 4*int64(l.Outputs+l.Inputs) + 1024 }
