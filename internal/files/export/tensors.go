package export

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
)

// An entry is a tensor of the new file, whose data is made when its turn comes.
type entry struct {
	checkpoint.Tensor
	data func() ([]byte, error)
}

func (e entry) size() int {
	size := e.DType.Size()
	for _, n := range e.Shape {
		size *= n
	}
	return size
}

// place orders entries so that each is aligned, and keeps a matrix's own together where it can.
func (e entry) place() int {
	switch {
	case e.DType.Size() == 8:
		return 0
	case e.size()%4 == 0:
		return 1
	case e.size()%2 == 0:
		return 2
	}
	return 3
}

func (j Job) writeWeights(ctx context.Context, out io.Writer, model *weights.Model, p *plan) error {
	var entries []entry
	for _, w := range p.weights {
		if group, ok := p.groups[w.Tensor]; ok {
			m := &matrix{Weight: w, model: model, pool: j.Pool, layout: model.Layout(matrixOf(model, w)), group: group, scaleType: checkpoint.BF16}
			if p.config.Dequantize || w.Module.Kind == quant.Expert {
				m.scaleType = checkpoint.F32 // transformers rounds these weights to the type of their scales
			}
			entries = append(entries, m.entries(ctx, j.Precision.Symmetric)...)
			continue
		}
		floats, err := floatsEntry(model, w)
		if err != nil {
			return err
		}
		entries = append(entries, floats)
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.place(), b.place()) })

	var header []checkpoint.Tensor
	var done, total int64
	for _, e := range entries {
		header, total = append(header, e.Tensor), total+int64(e.size())
	}
	file, err := checkpoint.NewWriter(out, header)
	if err != nil {
		return err
	}
	for _, e := range entries {
		data, err := e.data()
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
		if _, err := file.Write(data); err != nil {
			return err
		}
		model.Source.Release()
		done += int64(len(data))
		j.Progress(done, total)
	}
	return file.Close()
}

// floatsEntry is a tensor as it came or, if that was as codes, in bf16.
func floatsEntry(model *weights.Model, w source.Weight) (entry, error) {
	header := checkpoint.Tensor{Name: w.Tensor, DType: checkpoint.BF16, Shape: source.StoredShape(w.Slice)}
	if codes := model.Source.Codes(w.Slice); codes != nil && !w.Transposed {
		return entry{header, func() ([]byte, error) {
			floats, err := codes.Floats(w.Slice, w.Columns)
			return roundedToBF16(floats.Data), err
		}}, nil
	}
	tensor, err := model.Source.Floats(w.Slice)
	if err != nil {
		return entry{}, err
	}
	if header.DType = tensor.DType; w.Transposed {
		tensor.Shape, tensor.Strides = header.Shape, []int{tensor.Strides[1], tensor.Strides[0]}
	}
	return entry{header, func() ([]byte, error) { return dense(tensor), nil }}, nil
}

func roundedToBF16(floats []byte) (halves []byte) {
	for float := range slices.Chunk(floats, 4) {
		bits := binary.LittleEndian.Uint32(float)
		halves = binary.LittleEndian.AppendUint16(halves, uint16((bits+0x7fff+bits>>16&1)>>16))
	}
	return halves
}

// dense returns the elements of a vector or a matrix with no gaps between them.
func dense(t checkpoint.Tensor) []byte {
	size, rows, columns := t.DType.Size(), t.Shape[0], entry{Tensor: t}.size()/t.DType.Size()/t.Shape[0]
	rowStride, columnStride := t.Strides[0], t.Strides[len(t.Strides)-1]
	if rowStride == columns && columnStride == 1 {
		return t.Data[:rows*columns*size]
	}
	data := make([]byte, 0, rows*columns*size)
	for row := range rows {
		for column := range columns {
			data = append(data, t.Data[(row*rowStride+column*columnStride)*size:][:size]...)
		}
	}
	return data
}

func matrixOf(model *weights.Model, w source.Weight) weights.Matrix {
	return weights.Matrix{Parts: []autotp.Slice{w.Slice}, Role: model.Role(w.Node)}
}

func bitsOf(format cpukernels.Format) int {
	if format == cpukernels.Int4 {
		return 4
	}
	return 8
}

// A matrix is quantized when the first of its tensors is written.
type matrix struct {
	source.Weight
	model  *weights.Model
	pool   *cpukernels.Pool
	layout cpukernels.Layout
	// group is the stored size, which divides both layout.Group and the width.
	group     int
	scaleType checkpoint.DType

	quantized            bool
	codes, scales, zeros []byte
}

func (m *matrix) bits() int           { return bitsOf(m.layout.Format) }
func (m *matrix) groups() int         { return m.Width / m.group }
func (m *matrix) words(codes int) int { return (codes*m.bits() + 31) / 32 }

func (m *matrix) entries(ctx context.Context, symmetric bool) []entry {
	part := func(name string, data *[]byte, dtype checkpoint.DType, shape ...int) entry {
		return entry{checkpoint.Tensor{Name: m.Module.Name + "." + name, DType: dtype, Shape: shape}, func() ([]byte, error) {
			if !m.quantized {
				if err := m.quantize(ctx, symmetric); err != nil {
					return nil, err
				}
			}
			defer func() { *data = nil }()
			return *data, nil
		}}
	}
	entries := []entry{
		{checkpoint.Tensor{Name: m.Module.Name + ".weight_shape", DType: checkpoint.I64, Shape: []int{2}}, func() ([]byte, error) {
			return binary.Append(nil, binary.LittleEndian, []int64{int64(m.Height), int64(m.Width)})
		}},
		part("weight_packed", &m.codes, checkpoint.I32, m.Height, m.words(m.Width)),
		part("weight_scale", &m.scales, m.scaleType, m.Height, m.groups()),
		part("weight_zero_point", &m.zeros, checkpoint.I32, m.words(m.Height), m.groups()),
	}
	if m.Transposed {
		entries = []entry{
			part("weight", &m.codes, checkpoint.I8, m.Width, m.Height),
			part("weight_scale", &m.scales, m.scaleType, m.groups(), m.Height),
			part("weight_zero_point", &m.zeros, checkpoint.I8, m.groups(), m.Height),
		}
	}
	if symmetric {
		return entries[:len(entries)-1]
	}
	return entries
}

func (m *matrix) quantize(ctx context.Context, symmetric bool) error {
	const chunkRows = 1024
	codeBytes, zeroBytes := 4*m.Height*m.words(m.Width), 4*m.words(m.Height)*m.groups()
	if m.Transposed {
		codeBytes, zeroBytes = m.Height*m.Width, m.Height*m.groups()
	}
	m.quantized, m.codes, m.scales = true, make([]byte, codeBytes), make([]byte, m.scaleType.Size()*m.Height*m.groups())
	m.zeros = make([]byte, zeroBytes)
	for from := 0; from < m.Height; from += chunkRows {
		if err := cmp.Or(context.Cause(ctx), m.quantizeRows(autotp.Range{From: from, To: min(from+chunkRows, m.Height)})); err != nil {
			return err
		}
	}
	if symmetric {
		m.zeros = nil
	}
	return nil
}

// quantizeRows packs rows as loading would, and reads them back.
func (m *matrix) quantizeRows(rows autotp.Range) error {
	chunk := m.Weight
	chunk.Rows = []autotp.Range{rows}
	w, err := m.model.Weights(matrixOf(m.model, chunk))
	if err != nil {
		return err
	}
	arena, err := cpukernels.NewArena(w.Bytes())
	if err != nil {
		return err
	}
	defer arena.Close()
	packed, err := m.pool.Pack(arena, w)
	if err != nil {
		return err
	}
	m.model.Source.Release()
	codes, scales, zeros := make([]uint8, m.Width), make([]float32, m.groups()), make([]uint8, m.groups())
	for row := rows.From; row < rows.To; row++ {
		packed.Codes(row-rows.From, codes, scales, zeros)
		m.putCodes(row, codes)
		for group := range m.groups() {
			at := group * m.group / m.layout.Group
			scale := math.Float32bits(scales[at])
			if m.scaleType == checkpoint.BF16 && uint16(scale) != 0 {
				return fmt.Errorf("tensor %s has a scale that bf16 cannot hold", m.Tensor)
			}
			m.putGrid(row, group, scale, zeros[at])
		}
	}
	return nil
}

func (m *matrix) signed(code uint8) byte { return code - 1<<(m.bits()-1) }

func (m *matrix) putCodes(row int, codes []uint8) {
	if m.Transposed {
		for column, code := range codes {
			m.codes[column*m.Height+row] = m.signed(code)
		}
		return
	}
	line := m.codes[4*row*m.words(m.Width):]
	if m.bits() == 8 {
		copy(line, codes)
		return
	}
	for column, code := range codes {
		line[column/2] |= code << (column % 2 * 4)
	}
}

func (m *matrix) putScale(index int, bits uint32) {
	if m.scaleType == checkpoint.F32 {
		binary.LittleEndian.PutUint32(m.scales[4*index:], bits)
	} else {
		binary.LittleEndian.PutUint16(m.scales[2*index:], uint16(bits>>16))
	}
}

func (m *matrix) putGrid(row, group int, scale uint32, zero uint8) {
	if m.Transposed {
		m.putScale(group*m.Height+row, scale)
		m.zeros[group*m.Height+row] = m.signed(zero)
		return
	}
	m.putScale(row*m.groups()+group, scale)
	bit := row * m.bits() // neighbouring rows share a word
	m.zeros[4*(bit/32*m.groups()+group)+bit%32/8] |= zero << (bit % 8)
}
