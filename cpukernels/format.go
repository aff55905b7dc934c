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

	bf12 Format = C.CK_BF12
)

// PanelWidth is the number of outputs that are packed together. A product may write up to the next
// multiple of it, so the stride of its result has to reach that far.
const PanelWidth = C.CK_PANEL

func (f Format) integer() bool   { return f == Int8 || f == Int4 }
func (f Format) quantized() bool { return f.integer() || f == FP8 || f == FP4 }

// A Layout is the shape and format of a packed matrix.
type Layout struct {
	Format  Format
	Outputs int
	// The matrix takes Inputs columns of its source, from FirstInput on.
	FirstInput, Inputs int
	// Group is the number of source columns that share a scale: 32, 64 or 128 to quantize while
	// packing, and for ready codes any larger power of two as well.
	Group int
}

// geometry fills in all of a matrix but its memory.
func (l Layout) geometry() C.ck_matrix {
	m := C.ck_matrix{format: C.int(l.Format), outputs: C.int(l.Outputs), inputs: C.int(l.Inputs)}
	rungInputs := int(C.ck_rung_inputs(m.format))
	packed := roundUp(l.Inputs, rungInputs)
	if l.Inputs == 0 {
		l.FirstInput = 0
	}
	if l.Format.quantized() {
		block := min(l.Group, activationBlock)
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
func gridBytes(m *C.ck_matrix) int { return panels(m) * int(m.groups) * int(C.ck_grid_bytes(m.format)) }

// Bytes is the most memory that the packed weights take, without a bias.
func (l Layout) Bytes() int64 {
	m := l.geometry()
	return int64(rungBytes(&m) + gridBytes(&m))
}

// Room is the most that packing takes of an arena: Bytes, a bias, an order and alignment.
func (l Layout) Room() int64 { return l.Bytes() + 4*int64(l.Outputs+l.Inputs) + 1024 }
