package cpu

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/weights"
)

func (b *Backend) pack(l *layout, progress func(done, total int64)) error {
	var total, room, done int64
	for _, p := range l.products {
		packed := l.model.Layout(p.Matrix)
		total += packed.Bytes()
		room += packed.Bytes() + 4*int64(packed.Outputs+packed.Inputs) + 1024 // a bias, an order, alignment
	}
	arena, err := b.newArena(room)
	if err != nil {
		return err
	}
	for _, p := range l.products {
		if err := b.comm.Err(); err != nil {
			return err
		}
		w, err := l.model.Weights(p.Matrix)
		if err != nil {
			return err
		}
		if w.Bias, err = stackedBias(l.model, p); err != nil {
			return err
		}
		if p.packed, err = b.pool.Pack(arena, w); err != nil {
			return err
		}
		l.model.Release()
		if done += w.Bytes(); progress != nil {
			progress(done, total)
		}
	}
	return nil
}

// stackedBias has zeros for the parts without a bias, and is nil if none has one.
func stackedBias(model *weights.Model, p *product) ([]float32, error) {
	if !slices.ContainsFunc(p.biases, func(bias *autotp.Slice) bool { return bias != nil }) {
		return nil, nil
	}
	var stacked []float32
	for i, slice := range p.biases {
		if slice == nil {
			stacked = append(stacked, make([]float32, p.Parts[i].RowCount())...)
			continue
		}
		bias, err := model.Vector(*slice)
		if err != nil {
			return nil, err
		}
		stacked = append(stacked, bias...)
	}
	return stacked, nil
}
