package cuda

// #include "arguments.h"
import "C"

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models"
)

// variants end the names of the kernels that read each format.
var variants = map[cpukernels.Layout]string{
	{Format: cpukernels.F32}: "_f32", {Format: cpukernels.F16}: "_f16", {Format: cpukernels.BF16}: "_bf16",
	{Format: cpukernels.Int8}: "_q8", {Format: cpukernels.Int4}: "_q4", {Format: cpukernels.Int4, ShortGrids: true}: "_q4_short",
	{Format: cpukernels.FP8}: "_fp8", {Format: cpukernels.FP4}: "_fp4",
}

func variantOf(layout cpukernels.Layout) string {
	return variants[cpukernels.Layout{Format: layout.Format, ShortGrids: layout.ShortGrids}]
}

// A matrix is a copy of what cpukernels packs. Its panels and grids lie in a slab.
type matrix struct {
	gpu     *GPU
	c       C.matrix
	variant string
	bytes   int64
	slab    *slab
}

// A slab is one allocation for several matrices. The driver rounds a large allocation up to 2 MiB,
// which for thousands of experts would add up to gigabytes.
type slab struct {
	at                   address
	size, used, matrices int
}

const (
	// The driver itself packs allocations below ownPageBytes together.
	ownPageBytes = 1 << 20
	slabBytes    = 128 << 20
	alignment    = 256
)

func alignedBytes(layout cpukernels.Layout) int { return roundUp(int(layout.Bytes()), alignment) }

// newSlab has room for exactly the first few layouts.
func (d *device) newSlab(layouts []cpukernels.Layout) (s *slab, err error) {
	s = &slab{size: alignedBytes(layouts[0])}
	for i := 1; i < len(layouts) && s.size >= ownPageBytes && s.size < slabBytes; i++ {
		s.size += alignedBytes(layouts[i])
	}
	s.at, err = d.allocate(s.size)
	return s, err
}

func (m *matrix) Bytes() int64 { return m.bytes }

func (m *matrix) Free() {
	m.gpu.free(m.c.bias)
	m.gpu.free(m.c.order)
	if m.slab.matrices--; m.slab.matrices == 0 {
		m.gpu.free(m.slab.at)
	}
}

// wholeRuns is the number of activations that a product reads from a row.
func (m *matrix) wholeRuns() int { return roundUp(int(m.c.packed_inputs), C.RUN) }

func (d *device) Pack(layouts []cpukernels.Layout, read func(int) (cpukernels.Weights, error)) (_ []backend.Matrix, err error) {
	var matrices []backend.Matrix
	defer func() {
		for i := 0; i < len(matrices) && err != nil; i++ {
			matrices[i].Free()
		}
	}()
	s := &slab{}
	if slices.ContainsFunc(layouts, func(layout cpukernels.Layout) bool { return variantOf(layout) == "" }) {
		return nil, fmt.Errorf("of GGUF's quantized types, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, IQ4_NL and IQ4_XS are %w on cuda; --dtype bf16 expands them", models.ErrUnsupported)
	}
	for i, layout := range layouts {
		if s.used == s.size {
			if s, err = d.newSlab(layouts[i:]); err != nil {
				return nil, err
			}
		}
		m := &matrix{gpu: d.GPU, slab: s, c: C.matrix{panels: s.at + address(s.used)}}
		matrices, s.used, s.matrices = append(matrices, m), s.used+alignedBytes(layout), s.matrices+1
		weights, err := read(i)
		if err != nil {
			return nil, err
		}
		if err := m.fill(d.options.Pool, weights); err != nil {
			return nil, err
		}
		if err := d.makeRoomFor(m); err != nil {
			return nil, err
		}
	}
	return matrices, nil
}

func (m *matrix) fill(pool *cpukernels.Pool, w cpukernels.Weights) error {
	arena, err := cpukernels.NewArena(w.Room())
	if err != nil {
		return err
	}
	defer arena.Close()
	w.Plain = true
	packed, err := pool.Pack(arena, w)
	if err != nil {
		return err
	}
	image := packed.Image()
	m.variant, m.bytes = variantOf(w.Layout), packed.Bytes()
	m.c = C.matrix{
		panels: m.c.panels, grids: m.c.panels + address(len(image.Steps)),
		outputs: C.int(w.Outputs), inputs: C.int(w.Inputs), packed_inputs: C.int(image.PackedInputs), lead: C.int(image.Lead),
		in_group: C.int(image.InGroup), group_shift: C.int(bits.TrailingZeros(uint(w.Group))), groups: C.int(image.Groups),
	}
	m.gpu.send(m.c.panels, image.Steps)
	m.gpu.send(m.c.grids, image.Grids)
	m.gpu.wait()
	if m.c.bias, err = m.gpu.upload(bytesOf(image.Bias)); err == nil {
		m.c.order, err = m.gpu.upload(bytesOf(image.Order))
	}
	return cmp.Or(err, m.gpu.err)
}

// makeRoomFor takes a product's scratch memory now, so that the KV cache is sized from what is left.
func (d *device) makeRoomFor(m *matrix) error {
	if d.grow(&d.arranged, 4*m.wholeRuns()*C.MAX_ROWS, false) && d.cublas != nil {
		d.grow(&d.expanded, 4*m.wholeRuns()*m.expandedPanels()*C.PANEL, false)
	}
	return d.err
}
