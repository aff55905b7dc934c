// Package testlogits makes logits that are hard for one way of choosing tokens or another.
package testlogits

import (
	"math"
	"math/rand/v2"
)

// Spreads give each token's logit.
var Spreads = map[string]func(random *rand.Rand, id int) float32{
	"normal":  func(random *rand.Rand, _ int) float32 { return 3 * float32(random.NormFloat64()) },
	"flat":    func(random *rand.Rand, _ int) float32 { return 0.01 * random.Float32() },
	"equal":   func(*rand.Rand, int) float32 { return 1 },
	"few":     func(random *rand.Rand, _ int) float32 { return float32(random.IntN(3)) },
	"rising":  func(_ *rand.Rand, id int) float32 { return float32(id) / 100000 },
	"falling": func(_ *rand.Rand, id int) float32 { return -float32(id) / 1000 },
	"peaked":  func(random *rand.Rand, id int) float32 { return random.Float32() + float32(9*(id%5000/4999)) },
	"forbidden": func(random *rand.Rand, id int) float32 {
		return []float32{random.Float32(), float32(math.Inf(-1))}[min(id%40, 1)]
	},
}

// Draw returns a row of one of the Spreads.
func Draw(spread string, count int) []float32 {
	random, logits := rand.New(rand.NewPCG(1, uint64(count))), make([]float32, count)
	for id := range logits {
		logits[id] = Spreads[spread](random, id)
	}
	return logits
}
