package quant

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
)

// A Matrix is a view of a quantized module. It is valid while its checkpoint is open.
type Matrix struct {
	Module
	// Tensors are the names of those that it reads.
	Tensors []string
	scheme
	// codes is [outputs, inputs]; scales and zeros are [outputs, groups].
	codes, zeros field
	scales       checkpoint.Tensor
	// groupOf has each input's group, and is nil where they come in order.
	groupOf []int32
	// divisors has a number for each input, if rescaled.
	divisors *checkpoint.Tensor
	// described marks noise that stands in for a checkpoint.
	described bool
}

func newMatrix(module Module, s scheme) *Matrix {
	s.group = cmp.Or(s.group, module.Width)
	return &Matrix{Module: module, scheme: s}
}

const noisePeriod = 4096

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 2*noisePeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	for i, code := range data {
		if code&0x7f == 0x7f { // a NaN in FP8
			data[i]--
		}
	}
	return data
})

func noiseMatrix(module Module, s scheme) *Matrix {
	const span = 0.07 // spread evenly, the weights then deviate by 0.02
	m := newMatrix(module, s)
	m.described, m.zeros = true, constant(1<<(m.bits-1))
	m.codes = field{data: noise(), row: func(i int) int { return i * 37 % noisePeriod * 8 }, column: func(i int) int { return i % noisePeriod * 8 }}
	scale := span / float32(m.mask())
	if m.shortGrids {
		scale = 0x1.3p-8
	}
	if m.minifloat {
		m.zeros, scale = constant(0), map[int]float32{4: 0x1p-7, 8: 0x1p-12}[m.bits]
	}
	m.scales = checkpoint.Tensor{DType: checkpoint.F32, Strides: []int{0, 0}, Data: binary.LittleEndian.AppendUint32(nil, math.Float32bits(scale))}
	return m
}

func (m *Matrix) groups() int         { return ceilDiv(m.Width, m.group) }
func (m *Matrix) words(codes int) int { return ceilDiv(codes, 32/m.bits) }
func (m *Matrix) mask() uint8         { return uint8(1<<m.bits - 1) }

func (m *Matrix) groupAt(column int) int {
	if m.groupOf != nil {
		return int(m.groupOf[column])
	}
	return column / m.group
}

// Format is that of the codes.
func (m *Matrix) Format() cpukernels.Format {
	switch {
	case m.minifloat && m.bits == 4:
		return cpukernels.FP4
	case m.minifloat:
		return cpukernels.FP8
	case m.bits == 4:
		return cpukernels.Int4
	}
	return cpukernels.Int8
}

// Rescaled reports whether each input has a factor of its own, which only Floats can apply.
func (m *Matrix) Rescaled() bool { return m.rescaled }

// Codes returns the Sources, Columns and Order with which a slice is packed as it is stored.
func (m *Matrix) Codes(slice autotp.Slice) (cpukernels.Weights, error) {
	picked, rows := m.pick(slice.Columns), RowList(slice)
	source := cpukernels.Source{
		Name: m.Name + ".weight", Format: m.Format(), Rows: len(rows), RowStride: len(picked.columns), ColumnStride: 1,
		Data: m.unpack(rows, picked.columns),
	}
	var err error
	if source.Scales, source.Zeros, err = m.grids(rows, picked.groups); err == nil {
		err = cmp.Or(m.checkRepeats(rows, picked.groups), m.requireNumbers(source.Data))
	}
	w := cpukernels.Weights{Sources: []cpukernels.Source{source}, Columns: len(picked.columns), Order: picked.order}
	return w, err
}

// Divisors has the number by which each input is divided, or is nil.
func (m *Matrix) Divisors() (divisors []float32) {
	for i := 0; m.divisors != nil && i < m.Width; i++ {
		divisors = append(divisors, floatAt(m.divisors, i*m.divisors.Strides[0]))
	}
	return divisors
}

// Floats returns some columns of a slice's rows in fp32.
func (m *Matrix) Floats(slice autotp.Slice, window autotp.Range) (cpukernels.Source, error) {
	rows, columns, width := RowList(slice), span(window), window.Len()
	groups, place := make([]int, width), make([]int, width)
	divisors := slices.Repeat([]float32{1}, width)
	if all := m.Divisors(); all != nil {
		copy(divisors, all[window.From:])
	}
	for i, column := range columns {
		groups[i] = m.groupAt(column)
	}
	groups = slices.Compact(slices.Sorted(slices.Values(groups)))
	for i, column := range columns {
		place[i], _ = slices.BinarySearch(groups, m.groupAt(column))
	}
	scales, zeros, err := m.grids(rows, groups)
	if err != nil {
		return cpukernels.Source{}, err
	}
	codes, data, levels := m.unpack(rows, columns), make([]byte, 4*len(rows)*width), m.levels()
	InBands(len(rows), func(from, to int) {
		for row := from; row < to; row++ {
			scales, zeros, out := scales[row*len(groups):], zeros[row*len(groups):], data[4*row*width:]
			for i, code := range codes[row*width:][:width] {
				weight := scales[place[i]] * (levels[code] - float32(zeros[place[i]])) / divisors[i]
				binary.LittleEndian.PutUint32(out[4*i:], math.Float32bits(weight))
			}
		}
	})
	return cpukernels.Source{Name: m.Name + ".weight", Format: cpukernels.F32, Data: data, Rows: len(rows), RowStride: width, ColumnStride: 1}, m.requireNumbers(codes)
}

// unpack returns one code a byte. It works in tiles, as most formats store columns together.
func (m *Matrix) unpack(rows, columns []int) []byte {
	const tile = 128
	width := len(columns)
	out, positions := make([]byte, len(rows)*width), make([]int, width)
	plainBytes := m.bits == 8 && m.codes.offset == 0 && width > 0
	for i, column := range columns {
		positions[i] = m.codes.column(column)
		plainBytes = plainBytes && positions[i] == positions[0]+8*i
	}
	InBands(len(rows), func(from, to int) {
		if plainBytes {
			for row := from; row < to; row++ {
				copy(out[row*width:][:width], m.codes.data[(m.codes.row(rows[row])+positions[0])/8:])
			}
			return
		}
		data, offset, mask := m.codes.data, m.codes.offset, m.mask()
		for first := 0; first < width; first += tile {
			positions := positions[first:min(first+tile, width)]
			for row := from; row < to; row++ {
				start, line := m.codes.row(rows[row]), out[row*width+first:][:len(positions)]
				for i, position := range positions {
					position += start
					line[i] = (data[position>>3]>>(position&7) + offset) & mask
				}
			}
		}
	})
	return out
}

// grids returns scales and zeros as [rows][groups].
func (m *Matrix) grids(rows, groups []int) ([]float32, []uint8, error) {
	scales, zeros := make([]float32, len(rows)*len(groups)), make([]uint8, len(rows)*len(groups))
	positions := make([]int, len(groups))
	for i, group := range groups {
		positions[i] = m.zeros.column(group)
	}
	InBands(len(rows), func(from, to int) {
		for i := from; i < to; i++ {
			start := m.zeros.row(rows[i])
			for j, group := range groups {
				scales[i*len(groups)+j] = floatAt(&m.scales, rows[i]/max(m.band, 1)*m.scales.Strides[0]+group*m.scales.Strides[1])
				zeros[i*len(groups)+j] = m.zeros.at(start+positions[j], m.mask())
			}
		}
	})
	if slices.ContainsFunc(scales, func(scale float32) bool { return scale-scale != 0 }) {
		return nil, nil, fmt.Errorf("tensor %s has a NaN or infinite scale", m.scales.Name)
	}
	return scales, zeros, nil
}

// checkRepeats makes sure that each of the groups can stand for the rest of its grid.
func (m *Matrix) checkRepeats(rows, groups []int) error {
	if m.grid <= m.group || m.described {
		return nil
	}
	var firsts, others []int
	for _, group := range groups {
		for other := group + 1; other < min(group+m.grid/m.group, m.groups()); other++ {
			firsts, others = append(firsts, group), append(others, other)
		}
	}
	scales, zeros, _ := m.grids(rows, firsts) // they have been read once
	otherScales, otherZeros, err := m.grids(rows, others)
	if err == nil && (!slices.Equal(scales, otherScales) || !slices.Equal(zeros, otherZeros)) {
		err = fmt.Errorf("tensor %s does not repeat as quantization_config.cleave says; remove that key", m.scales.Name)
	}
	return err
}

// InBands shares bands of rows among the processors.
func InBands(rows int, work func(from, to int)) {
	const band = 128
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), ceilDiv(rows, band)) {
		workers.Go(func() {
			for from := int(next.Add(band) - band); from < rows; from = int(next.Add(band) - band) {
				work(from, min(from+band, rows))
			}
		})
	}
	workers.Wait()
}

func span(r autotp.Range) []int {
	list := make([]int, r.Len())
	for i := range list {
		list[i] = r.From + i
	}
	return list
}

// RowList returns the number of each row of a slice.
func RowList(slice autotp.Slice) (rows []int) {
	for _, run := range slice.Rows {
		rows = append(rows, span(run)...)
	}
	return rows
}
