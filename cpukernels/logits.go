package cpukernels

// #include "ops.h"
import "C"

import (
	"math"
	"slices"
)

// LogSumExp returns the largest of x and log Σ exp(x). A NaN in x makes the second a NaN.
func (p *Pool) LogSumExp(x []float32) (largest float32, logSum float64) {
	peak := C.ck_max_of(p.kernels, floats(x), C.int(len(x)))
	sum := C.ck_sum_exp(p.kernels, floats(x), C.int(len(x)), peak)
	return float32(peak), float64(peak) + math.Log(float64(sum))
}

// A Summary is the first place of a row's largest number, and log Σ exp of the row. That is a NaN if the
// row has one.
type Summary struct {
	Best   int
	LogSum float64
}

// Summarize appends a summary of each row. All threads take part, even for a single row.
func (p *Pool) Summarize(to []Summary, x Rows) []Summary {
	if x.Count == 0 {
		return to
	}
	require(x.Width > 0 && x.byToken().room() >= x.Count, "rows are shorter than their shape")
	chunks := ceilDiv(x.Width, C.CK_SUMMARY_CHUNK)
	results := make([][2]float32, x.Count*chunks)
	C.ck_summarize(p.threads, p.kernels, floats(x.Data), C.int(x.Count), C.int(x.Width), C.size_t(x.Stride), floats(results[0][:]))
	for row := range x.Count {
		parts, best, sum := results[row*chunks:][:chunks], 0, 0.0
		for i, part := range parts {
			if part[0] > parts[best][0] {
				best = i
			}
		}
		largest, first := parts[best][0], best*C.CK_SUMMARY_CHUNK
		for _, part := range parts {
			sum += float64(part[1]) * math.Exp(float64(part[0])-float64(largest))
		}
		to = append(to, Summary{first + max(slices.Index(x.Row(row)[first:], largest), 0), float64(largest) + math.Log(sum)})
	}
	return to
}

// A Chooser picks tokens by their scores, in a time that hardly depends on how those are spread. Tokens go
// by score, and among equals by id. A score of -Inf forbids its token. Each thread may use
// a Chooser of its own.
type Chooser struct {
	kernels *C.ck_kernels
	scratch []float32
	ids     []int32
}

// NewChooser returns one that uses the pool's kernels, but not its threads.
func (p *Pool) NewChooser() *Chooser { return &Chooser{kernels: p.kernels} }

func (c *Chooser) reserve(tokens int) *C.float {
	c.scratch = slices.Grow(c.scratch[:0], tokens+4*(tokens/C.CK_SHORTENING+1))
	return floats(c.scratch[:1])
}

// Best returns the ids of up to k of the best tokens, in rising order. They are valid until the next call.
func (c *Chooser) Best(scores []float32, k int) []int32 {
	if k = min(k, len(scores)); k <= 0 {
		return nil
	}
	c.ids = slices.Grow(c.ids[:0], k)[:k]
	return c.ids[:C.ck_best(c.kernels, floats(scores), C.int(len(scores)), C.int(k), ints(c.ids), c.reserve(len(scores)))]
}

// Draw keeps the best topK tokens, or all for 0; of those the best until they have topP of the probability
// at a temperature; and of those the ones that are at least minP times as likely as the first. It returns
// the token at which the kept probability passes chance, from 0 to 1, or -1 if all are forbidden.
func (c *Chooser) Draw(scores []float32, topK int, temperature, topP, minP, chance float64) int {
	require(temperature > 0 && temperature <= math.MaxFloat32 && minP >= 0 && minP <= 1, "impossible filters")
	if len(scores) == 0 {
		return -1
	}
	how := C.ck_filters{top_k: C.int(min(topK, len(scores))), temperature: C.double(temperature), top_p: C.double(topP), min_p: C.double(minP)}
	return int(C.ck_draw(c.kernels, floats(scores), C.int(len(scores)), how, C.double(chance), c.reserve(len(scores))))
}
