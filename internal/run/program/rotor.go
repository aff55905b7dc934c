package program

import (
	"math"
	"reflect"

	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models/graph"
)

// A rotor has the cosines and sines of one rotary embedding for the step in hand. Layers share it.
type rotor struct {
	graph.Rope
	angles value
}

func (b *Program) rotor(rope graph.Rope) *rotor {
	for _, r := range b.rotors {
		if reflect.DeepEqual(r.Rope, rope) {
			return r
		}
	}
	// The host writes the angles before the first operation, so they share their buffer with nothing.
	own := &buffer{stride: 2 * len(rope.Frequencies), shared: true}
	b.tables = append(b.tables, own)
	b.rotors = append(b.rotors, &rotor{rope, value{own, 0, own.stride}})
	return b.rotors[len(b.rotors)-1]
}

func (r *rotor) turnTo(runs []backend.Run) {
	row, pairs := r.angles.block.Host, len(r.Frequencies)
	for _, run := range runs {
		frequencies := r.Frequencies
		if r.LongFrequencies != nil && int(run.Length) > r.LongAfter {
			frequencies = r.LongFrequencies
		}
		for position := run.Position; position < run.Position+run.Count; position++ {
			for i, frequency := range frequencies {
				// transformers rounds the angle to fp32, which shows at late positions.
				sin, cos := math.Sincos(float64(float32(float32(position) * frequency)))
				row[i], row[pairs+i] = float32(cos*r.Scale), float32(sin*r.Scale)
			}
			row = row[2*pairs:]
		}
	}
}
