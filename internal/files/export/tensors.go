package export

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"slices"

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
	var matrices []*matrix
	var entries []entry
	for _, w := range p.weights {
		if group, ok := p.groups[w.Tensor]; ok {
			m := &matrix{Weight: w, model: model, pool: j.Pool, layout: model.Layout(matrixOf(model, w)), group: group, scaleType: checkpoint.BF16}
			if p.config.Dequantize || w.Module.Kind == quant.Expert {
				m.scaleType = checkpoint.F32 // transformers rounds these weights to the type of their scales
			}
			matrices, entries = append(matrices, m), append(entries, m.entries(ctx, j.Precision.Symmetric)...)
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
	var head float64 // the part of the bar that comes before the first tensor
	if j.Calibrate != nil {
		head = preparingShare
		calibration, err := j.Calibrate(model, func(share float64) { j.Progress(int64(head*share*float64(total)), total) })
		if err != nil {
			return err
		}
		defer calibration.Close()
		for _, m := range matrices {
			m.calibration = calibration
		}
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
		j.Progress(done+int64(head*float64(total-done)), total)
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
