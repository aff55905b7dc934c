package cpukernels

// #include "ops.h"
import "C"

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"
)

// A Source is some rows of a matrix as a checkpoint holds them.
type Source struct {
	// Name appears in errors.
	Name string
	// Format is that of Data. Codes of any size take a byte each.
	Format Format
	Data   []byte
	Rows   int
	// The strides count elements.
	RowStride, ColumnStride int
	// Scales come with codes, and Zeros with those of Int8 and Int4, as [Rows][groups].
	Scales []float32
	Zeros  []uint8
	// Nested scales have ScaleFactors as [Rows][blocks]. Nested4 and Nested5 have Offsets and OffsetFactors too.
	Offsets                     []float32
	ScaleFactors, OffsetFactors []int8
}

// Weights describe a matrix to pack.
type Weights struct {
	Layout
	// Sources are stacked to give the outputs. They are all floats or all codes, Columns wide.
	Sources []Source
	Columns int
	// Bias is empty or has one value an output.
	Bias []float32
	// Symmetric fixes the zero point in the middle of the codes.
	Symmetric bool
	// Importance is empty or says, for each column, how much its squared error counts when quantizing.
	// An ordinary column has 1.
	Importance []float32
	// Feedback, if set, takes the place of Importance.
	Feedback *Feedback
	// Outliers says that a few channels of the activations may dwarf the rest. Quantized products
	// then give the blocks that hold them 16 bits in place of 8.
	Outliers bool
	// Order, if set, has for each of the Inputs the activation that it multiplies, or -1 for none.
	Order []int32
	// Finite refuses a NaN or an infinity in any format, as quantizing always does.
	Finite bool
	// Plain keeps BF16 at 16 bits. Otherwise it takes 12 where the weights allow, with equal results.
	Plain bool
}

// A Matrix is packed weights. It lives as long as its arena.
type Matrix struct {
	c C.ck_matrix
	// width is the number of activations that it multiplies.
	width int
	bytes int64
}

// Bytes is the memory that a product reads.
func (m *Matrix) Bytes() int64 { return m.bytes }

var sourceTypes = map[Format]struct{ id, size int }{
	F32: {C.CK_FROM_F32, 4}, F16: {C.CK_FROM_F16, 2}, BF16: {C.CK_FROM_BF16, 2},
	Int8: {C.CK_FROM_CODES, 1}, Int4: {C.CK_FROM_CODES, 1}, FP8: {C.CK_FROM_CODES, 1}, FP4: {C.CK_FROM_CODES, 1},
	Nested4: {C.CK_FROM_CODES, 1}, Nested5: {C.CK_FROM_CODES, 1}, Nested6: {C.CK_FROM_CODES, 1}, Table4: {C.CK_FROM_CODES, 1},
}

func (s *Source) check(columns int) {
	last := (s.Rows-1)*s.RowStride + (columns-1)*s.ColumnStride
	require(s.RowStride >= 0 && s.ColumnStride >= 0 && (last+1)*sourceTypes[s.Format].size <= len(s.Data), "a source is shorter than its shape")
}

// Transposed returns a source of floats whose rows are so many columns of s.
func (s Source) Transposed(columns int) Source {
	s.Rows, s.RowStride, s.ColumnStride = columns, s.ColumnStride, s.RowStride
	return s
}

// AppendColumn appends the first column of a source of floats.
func (s Source) AppendColumn(to []float32) []float32 {
	if s.Rows == 0 {
		return to
	}
	s.check(1)
	kind, column := sourceTypes[s.Format], make([]float32, s.Rows)
	C.ck_to_floats(portable.table, floats(column), unsafe.Pointer(&s.Data[0]), C.int(kind.id), C.size_t(s.RowStride*kind.size), C.int(s.Rows))
	return append(to, column...)
}

// Pack converts or quantizes weights into the arena, on all threads.
func (p *Pool) Pack(arena *Arena, w Weights) (*Matrix, error) {
	require(w.FirstInput >= 0 && w.FirstInput+w.Inputs <= w.Columns, "the inputs lie outside the source")
	require(!w.Format.quantized() || w.Group >= 32 && w.Group&(w.Group-1) == 0, "the group is no power of two from 32 up")
	var pinner runtime.Pinner
	defer pinner.Unpin()
	sources := w.pinSources(&pinner)

	m := &Matrix{c: w.geometry(), width: w.Inputs}
	m.c.outliers = flag(w.Outliers && w.Format.quantized() && w.Format != FP8)
	if len(w.Bias) > 0 {
		bias := arena.Floats(roundUp(w.Outputs, PanelWidth))
		clear(bias[copy(bias, w.Bias[:w.Outputs]):])
		m.c.bias = floats(bias)
	}
	if len(w.Order) > 0 {
		require(len(w.Order) == int(m.c.packed_inputs), "an order has to fill whole blocks")
		order := unsafe.Slice((*int32)(arena.take(4*len(w.Order))), len(w.Order))
		copy(order, w.Order)
		m.c.order, m.width = ints(order), int(slices.Max(order))+1
	}
	if len(sources) == 0 {
		return m, nil
	}
	p.packedBytes += w.Bytes()
	how := C.ck_packing{columns: C.int(w.Columns), first_column: C.int(w.FirstInput), group: C.int(w.Group), symmetric: flag(w.Symmetric), finite: flag(w.Finite)}
	if len(w.Importance) > 0 {
		how.importance = floats(w.Importance[:w.Columns])
		pinner.Pin(how.importance)
	}
	if w.Feedback != nil {
		how.feedback = w.Feedback.pin(&pinner, &w, p.Threads())
	}
	if w.Format == BF16 && !w.Plain && p.packBF12(arena, m, &sources[0], how) {
		return m, nil
	}
	if w.Format.quantized() {
		m.c.grids = (*C.char)(arena.take(gridBytes(&m.c)))
	}
	m.c.rungs, m.bytes = (*C.char)(arena.take(rungBytes(&m.c))), w.Bytes()
	switch packed := C.ck_pack(p.threads, p.kernels, &m.c, &sources[0], how); {
	case packed.bad_row >= 0:
		return nil, fmt.Errorf("tensor %s has a NaN or infinite weight", w.nameOf(int(packed.bad_row)))
	case packed.unfit_row >= 0:
		return nil, fmt.Errorf("tensor %s has scales that no calibration has chosen, and that do not fit its short grids", w.nameOf(int(packed.unfit_row)))
	}
	return m, nil
}

func (w *Weights) nameOf(row int) string {
	sources := w.Sources
	for ; row >= sources[0].Rows; sources = sources[1:] {
		row -= sources[0].Rows
	}
	return sources[0].Name
}

// pinSources returns the sources in C's form, or none if there is nothing to read.
func (w *Weights) pinSources(pinner *runtime.Pinner) []C.ck_source {
	if w.Inputs == 0 || w.Outputs == 0 {
		return nil
	}
	var sources []C.ck_source
	rows := 0
	for _, s := range w.Sources {
		if s.Rows == 0 {
			continue
		}
		s.check(w.Columns)
		kind := sourceTypes[s.Format]
		source := C.ck_source{
			data: (*C.char)(unsafe.Pointer(&s.Data[0])), _type: C.int(kind.id), rows: C.int(s.Rows),
			row_stride: C.size_t(s.RowStride * kind.size), column_stride: C.size_t(s.ColumnStride * kind.size),
		}
		pinner.Pin(source.data)
		require(s.Format.quantized() == w.Sources[0].Format.quantized(), "sources mix codes and floats")
		if s.Format.quantized() {
			groups := s.Rows * ceilDiv(w.Columns, w.Group)
			require(s.Format == w.Format && len(s.Scales) == groups && (len(s.Zeros) == groups || !s.Format.integer()), "codes do not fit the layout")
			source.scales = (*C.float)(pinned(pinner, s.Scales))
			if s.Format.integer() {
				source.zeros = (*C.uint8_t)(pinned(pinner, s.Zeros))
			}
			if s.Format.nested() {
				require(len(s.ScaleFactors) == s.Rows*ceilDiv(w.Columns, w.Block), "factors do not fit the layout")
				source.scale_factors = (*C.int8_t)(pinned(pinner, s.ScaleFactors))
			}
			if s.Format.hasOffsets() {
				require(len(s.Offsets) == groups && len(s.OffsetFactors) == len(s.ScaleFactors), "offsets do not fit the layout")
				source.offsets, source.offset_factors = (*C.float)(pinned(pinner, s.Offsets)), (*C.int8_t)(pinned(pinner, s.OffsetFactors))
			}
		} else {
			require(!w.Format.quantized() || w.Format.integer() && w.Group <= C.CK_MAX_GROUP, "floats cannot be quantized to this layout")
			require(!w.ShortGrids || w.Feedback != nil, "short grids are chosen only with feedback")
		}
		sources, rows = append(sources, source), rows+s.Rows
	}
	require(rows == w.Outputs, "the sources do not add up to the outputs")
	return sources
}

// packBF12 reports whether the weights fit 12 bits. If not, it leaves the arena as it was.
func (p *Pool) packBF12(arena *Arena, m *Matrix, sources *C.ck_source, how C.ck_packing) bool {
	// Past one patch in 128 weights, the patches eat a good part of what was saved.
	const weightsPerPatch = 128
	capacity := int(m.c.outputs) * int(m.c.inputs) / weightsPerPatch
	c, start := m.c, arena.used
	c.format, c.panel_bytes = C.int(bf12), c.panel_bytes/4*3
	if rungBytes(&m.c)-rungBytes(&c) < panels(&c)*C.sizeof_ck_bf12_panel+capacity*C.sizeof_ck_patch+2*cacheLine {
		return false
	}
	c.bf12 = (*C.ck_bf12_panel)(arena.take(panels(&c) * C.sizeof_ck_bf12_panel))
	c.rungs = (*C.char)(arena.take(rungBytes(&c)))
	rungsEnd := arena.used
	c.patches, how.patch_capacity = (*C.ck_patch)(arena.take(capacity*C.sizeof_ck_patch)), C.uint32_t(capacity)
	packed := C.ck_pack(p.threads, p.kernels, &c, sources, how)
	if packed.too_many_patches != 0 || packed.bad_row >= 0 {
		arena.used = start // the plain matrix overwrites all that this one wrote
		return false
	}
	arena.used = rungsEnd + roundUp(int(packed.patches)*C.sizeof_ck_patch, cacheLine)
	m.c, m.bytes = c, int64(arena.used-start)
	return true
}

// Codes copies out one row of a quantized matrix: a code an input, and a scale and zero a group.
func (m *Matrix) Codes(row int, codes []uint8, scales []float32, zeros []uint8) {
	require(m.c.grids != nil && (Format(m.c.format).integer() || Format(m.c.format) == short4) && row >= 0 && row < int(m.c.outputs), "no such quantized row")
	C.ck_unpack_codes(&m.c, C.int(row), (*C.uint8_t)(&codes[:m.c.inputs][0]), floats(scales[:m.c.groups]), (*C.uint8_t)(&zeros[:m.c.groups][0]))
}

// An Image is the memory of a Plain matrix, for another device to copy. kernels.h has its layout.
type Image struct {
	// Steps has the rungs of the panels.
	Steps, Grids []byte
	Bias         []float32
	// Packed input i multiplies activation Order[i], or without an Order activation i−Lead, and
	// belongs to group (InGroup+i)/Group of Groups.
	Order                               []int32
	PackedInputs, Lead, InGroup, Groups int
}

// Image returns views of the matrix's arena.
func (m *Matrix) Image() Image {
	require(Format(m.c.format) != bf12, "only a Plain matrix has an image")
	return Image{
		Steps: view[byte](unsafe.Pointer(m.c.rungs), rungBytes(&m.c)), Grids: view[byte](unsafe.Pointer(m.c.grids), gridBytes(&m.c)),
		Bias: view[float32](unsafe.Pointer(m.c.bias), int(m.c.outputs)), Order: view[int32](unsafe.Pointer(m.c.order), int(m.c.packed_inputs)),
		PackedInputs: int(m.c.packed_inputs), Lead: int(m.c.lead), InGroup: int(m.c.first_block * m.c.block), Groups: int(m.c.groups),
	}
}

func view[T any](first unsafe.Pointer, count int) []T {
	if first == nil {
		return nil
	}
	return unsafe.Slice((*T)(first), count)
}
