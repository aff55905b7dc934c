package testweights

import (
	"math"
	"math/rand/v2"

	"github.com/cleave/cleave/cpukernels"
)

// Minifloats returns random codes of FP8 or FP4, and the weights that they stand for by the formats' definitions.
func Minifloats(random *rand.Rand, format cpukernels.Format, rows, columns, group int) (cpukernels.Source, []float32) {
	source, weights := cpukernels.Source{Format: format, Rows: rows, RowStride: columns, ColumnStride: 1}, make([]float32, rows*columns)
	for i := range weights {
		code, scale := uint8(random.IntN(16)), math.Ldexp(1, -3-random.IntN(4))
		value := []float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}[code&7] * float64(1-int(code>>3)*2)
		if format == cpukernels.FP8 {
			size, negative := random.IntN(127), random.IntN(2)
			if code, value = uint8(size+negative<<7), float64(size)/512; size >= 8 {
				value = math.Ldexp(1+float64(size&7)/8, size>>3-7)
			}
			value, scale = value*float64(1-2*negative), (0.5+random.Float64())/448
		}
		if i%columns%group == 0 {
			source.Scales = append(source.Scales, float32(scale))
		}
		source.Data, weights[i] = append(source.Data, code), float32(value)*source.Scales[len(source.Scales)-1]
	}
	return source, weights
}
