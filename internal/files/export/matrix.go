package export

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
)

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
	// calibration may be nil.
	calibration Calibration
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
	codeBytes, zeroBytes := 4*m.Height*m.words(m.Width), 4*m.words(m.Height)*m.groups()
	if m.Transposed {
		codeBytes, zeroBytes = m.Height*m.Width, m.Height*m.groups()
	}
	m.quantized, m.codes, m.scales = true, make([]byte, codeBytes), make([]byte, m.scaleType.Size()*m.Height*m.groups())
	m.zeros = make([]byte, zeroBytes)
	err := m.fill(ctx)
	if symmetric {
		m.zeros = nil
	}
	return err
}

func (m *matrix) fill(ctx context.Context) (err error) {
	const chunkRows = 1024
	var chosen *Codes
	if m.calibration != nil {
		chosen, err = m.calibration.Take(ctx, m.Tensor)
	}
	for row := 0; chosen != nil && row < m.Height && err == nil; row++ {
		codes, scales, zeros := chosen.Row(row)
		err = m.putRow(row, codes, scales, zeros)
	}
	for from := 0; chosen == nil && from < m.Height && err == nil; from += chunkRows {
		err = cmp.Or(context.Cause(ctx), m.quantizeRows(autotp.Range{From: from, To: min(from+chunkRows, m.Height)}))
	}
	return err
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
	for row := rows.From; row < rows.To && err == nil; row++ {
		packed.Codes(row-rows.From, codes, scales, zeros)
		err = m.putRow(row, codes, scales, zeros)
	}
	return err
}

func (m *matrix) putRow(row int, codes []uint8, scales []float32, zeros []uint8) error {
	m.putCodes(row, codes)
	for group := range m.groups() {
		at := group * m.group / m.layout.Group
		scale := math.Float32bits(scales[at])
		if m.scaleType == checkpoint.BF16 && uint16(scale) != 0 {
			return fmt.Errorf("tensor %s has a scale that bf16 cannot hold", m.Tensor)
		}
		m.putGrid(row, group, scale, zeros[at])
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
