package cpu

import (
	"math"
	"reflect"

	"github.com/cleave/cleave/internal/backend"
	"github.com/cleave/cleave/models/graph"
)

// A rotor has the cosines and sines of one rotary embedding for the step in hand. Layers share it.
type rotor struct {
	graph.Rope
	angles []float32
}

func (b *Backend) rotor(rope graph.Rope) *rotor {
	for _, r := range b.rotors {
		if reflect.DeepEqual(r.Rope, rope) {
			return r
		}
	}
	b.rotors = append(b.rotors, &rotor{rope, make([]float32, 2*len(rope.Frequencies)*backend.MaxTokens)})
	return b.rotors[len(b.rotors)-1]
}

func (r *rotor) turnTo(runs []backend.Run) {
	row, pairs := r.angles, len(r.Frequencies)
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
