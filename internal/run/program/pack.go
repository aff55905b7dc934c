package program

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

func packedBytes(model *weights.Model, matrices []code.Matrix) (total int64) {
	for _, m := range matrices {
		total += model.Layout(m.Matrix).Bytes()
	}
	return total
}

// pack puts matrices on the device. With finite, it refuses a NaN in any format. After
// each it reports the bytes so far.
func (p *Program) pack(model *weights.Model, matrices []code.Matrix, finite bool, progress func(done int64)) ([]backend.Matrix, error) {
	var layouts []cpukernels.Layout
	for _, m := range matrices {
		layouts = append(layouts, model.Layout(m.Matrix))
	}
	var done int64
	packed, err := p.Device.Pack(layouts, func(i int) (w cpukernels.Weights, err error) {
		if progress(done); p.Comm.Err() != nil {
			return w, p.Comm.Err()
		}
		done += layouts[i].Bytes()
		w, err = withBias(model, matrices[i])
		w.Finite = finite
		return w, err
	})
	if err == nil {
		progress(done)
	}
	return packed, err
}

func withBias(model *weights.Model, m code.Matrix) (cpukernels.Weights, error) {
	w, err := model.Weights(m.Matrix)
	if err == nil {
		w.Bias, err = stackedBias(model, m)
	}
	return w, err
}

// stackedBias has zeros for the parts without a bias, and is nil if none has one.
func stackedBias(model *weights.Model, m code.Matrix) ([]float32, error) {
	if len(m.BiasSlices()) == 0 {
		return nil, nil
	}
	var stacked []float32
	for i, slice := range m.Biases {
		if slice == nil {
			stacked = append(stacked, make([]float32, m.Parts[i].RowCount())...)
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

// readVectors puts vectors on the device. On failure it returns those that it has.
func (p *Program) readVectors(model *weights.Model, sources []autotp.Slice) (vectors []backend.Rows, err error) {
	for _, slice := range sources {
		values, err := model.Vector(slice)
		if err != nil {
			return vectors, err
		}
		block, err := p.Device.Allocate(len(values), true)
		if err != nil {
			return vectors, err
		}
		vectors = append(vectors, backend.Rows{Block: block, Count: 1, Width: copy(block.Host, values)})
		p.Device.Send(vectors[len(vectors)-1])
	}
	return vectors, p.Device.Fetch(backend.Rows{})
}
