package program

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
)

// free passes over the matrices that were never packed.
func free(matrices ...backend.Matrix) {
	for _, m := range matrices {
		if m != nil {
			m.Free()
		}
	}
}

func packedBytes(model *weights.Model, products []*product) (total int64) {
	for _, p := range products {
		total += model.Layout(p.Matrix).Bytes()
	}
	return total
}

// pack returns a new matrix for each product. With finite, it refuses a NaN in any format. After
// each it reports the bytes so far.
func (b *Program) pack(model *weights.Model, products []*product, finite bool, progress func(done int64)) ([]backend.Matrix, error) {
	var layouts []cpukernels.Layout
	for _, p := range products {
		layouts = append(layouts, model.Layout(p.Matrix))
	}
	var done int64
	matrices, err := b.device.Pack(layouts, func(i int) (w cpukernels.Weights, err error) {
		if progress(done); b.comm.Err() != nil {
			return w, b.comm.Err()
		}
		done += layouts[i].Bytes()
		if w, err = model.Weights(products[i].Matrix); err == nil {
			w.Finite = finite
			w.Bias, err = stackedBias(model, products[i])
		}
		return w, err
	})
	if err == nil {
		progress(done)
	}
	return matrices, err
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
