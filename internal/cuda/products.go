package cuda

/*
#include "calls.h"
#include "arguments.h"
*/
import "C"

import (
	"math/bits"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
)

// variants end the names of the kernels that read each format.
var variants = map[cpukernels.Format]string{
	cpukernels.F32: "_f32", cpukernels.F16: "_f16", cpukernels.BF16: "_bf16", cpukernels.Int8: "_q8", cpukernels.Int4: "_q4",
}

// mostStreamedRows is where a tile starts to beat streaming the weights once for every few rows.
const mostStreamedRows = 4 * C.STREAM_ROWS

// A matrix is a copy of what cpukernels packs.
type matrix struct {
	gpu     *GPU
	c       C.matrix
	variant string
	bytes   int64
}

func (m *matrix) Bytes() int64 { return m.bytes }

func (m *matrix) Free() {
	for _, at := range []address{m.c.panels, m.c.grids, m.c.bias, m.c.order} {
		m.gpu.free(at)
	}
}

// wholeRuns is the number of activations that a product reads from a row.
func (m *matrix) wholeRuns() int { return roundUp(int(m.c.packed_inputs), C.RUN) }

func (d *device) Pack(layouts []cpukernels.Layout, read func(int) (cpukernels.Weights, error)) ([]backend.Matrix, error) {
	var matrices []backend.Matrix
	for i := range layouts {
		m := &matrix{gpu: d.GPU}
		matrices = append(matrices, m)
		weights, err := read(i)
		if err == nil {
			err = m.fill(d.options.Pool, weights)
		}
		if err != nil {
			for _, m := range matrices {
				m.Free()
			}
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
	m.variant, m.bytes = variants[w.Format], packed.Bytes()
	m.c = C.matrix{
		outputs: C.int(w.Outputs), inputs: C.int(w.Inputs), packed_inputs: C.int(image.PackedInputs), lead: C.int(image.Lead),
		in_group: C.int(image.InGroup), group_shift: C.int(bits.TrailingZeros(uint(w.Group))), groups: C.int(image.Groups),
	}
	for to, data := range map[*address][]byte{&m.c.panels: image.Steps, &m.c.grids: image.Grids, &m.c.bias: bytesOf(image.Bias), &m.c.order: bytesOf(image.Order)} {
		if *to, err = m.gpu.upload(data); err != nil {
			return err
		}
	}
	return nil
}

func (d *device) Lookup(y backend.Rows, table backend.Matrix, ids []int32, firstID int) {
	m := table.(*matrix)
	arguments := C.pick_arguments{w: m.c, y: rowsOf(y)}
	for i, id := range ids {
		arguments.pick[i] = C.int(int(id) - firstID)
	}
	launch(d.GPU, kernel{"lookup", m.variant}, across(y.Count, int(m.c.packed_inputs)), &arguments)
}

func (d *device) MatMul(y, x backend.Rows, weights backend.Matrix, pick []int32) {
	if y.Empty() {
		return
	}
	m := weights.(*matrix)
	arguments := C.product_arguments{w: m.c, y: rowsOf(y), x: d.arrange(x, m, pick), count: C.int(y.Count)}
	strips := ceilDiv(y.Width, C.STRIP)
	switch {
	case y.Count == 1:
		launch(d.GPU, kernel{"stream_one", m.variant}, grid{1, strips, 1, C.THREADS}, &arguments)
	case y.Count <= mostStreamedRows || d.options.Deterministic:
		launch(d.GPU, kernel{"stream", m.variant}, grid{ceilDiv(y.Count, C.STREAM_ROWS), strips, 1, C.THREADS}, &arguments)
	case d.cublas != nil && m.c.inputs > 0:
		d.multiplyByCuBLAS(y, arguments.x, m)
	default:
		launch(d.GPU, kernel{"tile", m.variant}, grid{ceilDiv(y.Count, C.TILE_ROWS), ceilDiv(y.Width, C.PANEL), 1, C.THREADS}, &arguments)
	}
}

// arrange returns the picked rows of x as a product reads them: aligned, in whole runs, and in the
// order of the packed inputs. Most are so already.
func (d *device) arrange(x backend.Rows, m *matrix, pick []int32) C.rows {
	const alignment = 4 // floats
	width := m.wholeRuns()
	if pick == nil && m.c.order == 0 && int(m.c.inputs) == width && x.Offset%alignment == 0 && x.Stride%alignment == 0 {
		return rowsOf(x)
	}
	d.grow(&d.arranged, 4*width*C.MAX_ROWS, false)
	arguments, count := C.pick_arguments{w: m.c, y: C.rows{data: d.arranged.at, stride: C.int(width)}, x: rowsOf(x)}, x.Count
	if pick != nil {
		count = len(pick)
	}
	for i := range count {
		if arguments.pick[i] = C.int(i); pick != nil {
			arguments.pick[i] = C.int(pick[i])
		}
	}
	launch(d.GPU, kernel{name: "arrange"}, across(count, width), &arguments)
	return arguments.y
}
