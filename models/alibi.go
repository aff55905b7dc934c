package models

import (
	"math"
	"math/bits"
)

// alibiBiasMax is the ALiBi paper's steepness. With it, MPT's slopes equal BLOOM's.
const alibiBiasMax = 8

// alibiSlopes returns a slope for each head. A head count that is no power of two takes the
// slopes of the next one, every second slope first.
func alibiSlopes(heads int, biasMax float64) []float32 {
	padded := 1 << bits.Len(uint(heads-1))
	slopes := make([]float32, heads)
	for h := range slopes {
		step := h + 1
		if padded != heads {
			step = 2 * (h + 1)
			if step > padded {
				step -= padded + 1
			}
		}
		slopes[h] = float32(math.Exp2(-float64(step) * biasMax / float64(padded)))
	}
	return slopes
}
