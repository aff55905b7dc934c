package engine

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testlogits"
)

// BenchmarkSampling takes one thread through all that a row of Qwen's vocabulary needs.
func BenchmarkSampling(b *testing.B) {
	const vocabulary = 151936
	filters := map[string]Sampling{
		"none": {TopP: 1}, "top-p": {TopP: 0.9}, "min-p": {TopP: 1, MinP: 0.05}, "top-k": {TopK: 50, TopP: 0.9}, "all": {TopK: 140000, TopP: 0.99, MinP: 1e-6},
	}
	for _, spread := range slices.Sorted(maps.Keys(testlogits.Spreads)) {
		for _, name := range slices.Sorted(maps.Keys(filters)) {
			b.Run(spread+"/"+name, func(b *testing.B) {
				row := cpukernels.Rows{Data: testlogits.Draw(spread, vocabulary), Count: 1, Width: vocabulary, Stride: vocabulary}
				s, how, random := newSampler(plainPool), filters[name], rand.New(rand.NewPCG(1, 1))
				for how.Temperature = 0.8; b.Loop(); {
					plainPool.Summarize(nil, row)
					s.draw(row.Data, &how, random.Float64())
				}
			})
		}
	}
}
