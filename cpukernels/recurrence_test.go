package cpukernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

const sequenceTokens = 300

// A stateful operation reads some rows of the tokens from `first` on, and writes y.
type stateful struct {
	width, pageBytes int
	add              func(r *ck.Routine, y ck.Rows, first int)
}

func from(rows ck.Rows, first int) ck.Rows {
	if rows.Width == 0 {
		return rows
	}
	return ck.Rows{Data: rows.Data[first*rows.Stride:], Width: rows.Width, Stride: rows.Stride}
}

// run takes a sequence in steps of the given sizes and then one of the rest. As in the cache, a step
// gets only its last two pages. It then takes the tokens from 256 on again, from their snapshot.
func (s stateful) run(t *testing.T, pool *ck.Pool, steps ...int) []float32 {
	const offset = 64
	y := ck.Rows{Data: make([]float32, sequenceTokens*s.width), Width: s.width, Stride: s.width}
	cache := ck.Cache{Memory: slices.Repeat([]byte{0xff}, 5*(offset+s.pageBytes)), PageBytes: offset + s.pageBytes, Pages: []int32{-1, -1, -1, -1, -1}}
	step := func(first, count int) {
		last := (first + count - 1) / ck.PageTokens
		for page := max(last-1, first/ck.PageTokens); page <= last; page++ {
			cache.Pages[page] = int32(4 - page)
		}
		r := pool.NewRoutine(count == 1)
		defer r.Close()
		s.add(r, from(y, first), first)
		step := ck.Step{Tokens: count, Spans: []ck.Span{{Count: int32(count), Position: int32(first)}}, Caches: []ck.Cache{cache}}
		if err := pool.Rehearse(count, new(ck.Cost), func(cost *ck.Cost) error { return r.Run(&step, cost) }); err != nil {
			t.Fatal(err)
		}
	}
	done := 0
	for _, count := range append(steps, sequenceTokens) {
		count = min(count, sequenceTokens-done)
		step(done, count)
		done += count
	}
	results := slices.Clone(y.Data)
	if step(256, sequenceTokens-256); !slices.Equal(results, y.Data) {
		t.Error("a snapshot gives other bits")
	}
	return results
}

func (s stateful) require(t *testing.T, want []float64) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		got := s.run(t, pool)
		for i := range want {
			requireClose(t, "result", got[i], want[i], 2e-5*max(1, math.Abs(want[i])))
		}
		if !slices.Equal(s.run(t, pool, 1, 1, 61, 2, 62, 1, 1, 126, 1), got) {
			t.Error("other steps give other bits")
		}
	})
	alone, played := s.run(t, newPool(t, 1)), newPool(t, 1)
	if err := played.Project(48, 1e9); err != nil {
		t.Fatal(err)
	}
	for _, pool := range []*ck.Pool{newPool(t, 7), played} {
		if !slices.Equal(s.run(t, pool, 1, 62, 70, 1), alone) {
			t.Errorf("%d threads give other bits", pool.Threads())
		}
	}
}

func TestConvolutionOnAnyThreadsAndSteps(t *testing.T) {
	const width, taps = 37, 4
	random := rand.New(rand.NewPCG(9, 9))
	x, weights, bias := normalRows(t, random, sequenceTokens, width), normalRows(t, random, taps, width), normalRows(t, random, 1, width).Data
	var want []float64
	for token := range sequenceTokens {
		for i := range width {
			sum := float64(bias[i])
			for back := 0; back < taps && back <= token; back++ {
				sum += float64(x.Row(token - back)[i]) * float64(weights.Row(taps - 1 - back)[i])
			}
			want = append(want, sum/(1+math.Exp(-sum)))
		}
	}
	stateful{width, ck.ConvolutionBytes(taps, width), func(r *ck.Routine, y ck.Rows, first int) {
		r.Convolve(y, from(x, first), ck.Convolution{Taps: taps, Weights: weights.Data, Bias: bias, Fn: ck.SiLU}, 0, 64)
	}}.require(t, want)
}

func widen(x []float32, toLength float64) (wide []float64) {
	squares := 1e-6
	for _, v := range x {
		wide, squares = append(wide, float64(v)), squares+float64(v)*float64(v)
	}
	for i := 0; i < len(wide) && toLength != 0; i++ {
		wide[i] *= toLength / math.Sqrt(squares)
	}
	return wide
}

// plainRecurrence follows the definition in package graph, a column of a state at a time.
func plainRecurrence(c ck.Recurrence, q, k, v ck.Rows, g ck.Gates) []float64 {
	results, delta := make([]float64, sequenceTokens*v.Width), float64(min(g.Betas.Width, 1))
	for column := range v.Width {
		head, state := column/c.ValueSize, make([]float64, c.KeySize)
		at := (c.FirstHead%c.Group + head) / c.Group * c.KeySize
		for token := range sequenceTokens {
			query, key := widen(q.Row(token)[at:][:c.KeySize], delta/math.Sqrt(float64(c.KeySize))), widen(k.Row(token)[at:][:c.KeySize], delta)
			step := math.Log1p(math.Exp(float64(g.Steps.Row(token)[head] + g.StepBiases[head])))
			if c.MostStep > 0 {
				step = min(max(step, float64(c.LeastStep)), float64(c.MostStep))
			}
			value, recalled, result := float64(v.Row(token)[column]), 0.0, &results[token*v.Width+column]
			for i := range state {
				state[i] *= math.Exp(-math.Exp(float64(g.LogRates[head])) * step)
				recalled += key[i] * state[i]
			}
			update := step * value
			if delta > 0 {
				update = (value - recalled) / (1 + math.Exp(-float64(g.Betas.Row(token)[head])))
			} else {
				*result = float64(g.Skips[head]) * value
			}
			for i := range state {
				state[i] += key[i] * update
				*result += query[i] * state[i]
			}
		}
	}
	return results
}

func TestRecurrencesOnAnyThreadsAndSteps(t *testing.T) {
	random := rand.New(rand.NewPCG(10, 10))
	rows := func(width int) ck.Rows { return normalRows(t, random, sequenceTokens, width) }
	for name, c := range map[string]ck.Recurrence{
		"DeltaNet": {FirstHead: 1, Heads: 3, Group: 2, KeySize: 7, ValueSize: 41},
		"Mamba-2":  {FirstHead: 3, Heads: 3, Group: 2, KeySize: 5, ValueSize: 33, LeastStep: 0.2, MostStep: 1.5},
	} {
		q, k, v := rows(2*c.KeySize), rows(2*c.KeySize), rows(c.Heads*c.ValueSize)
		g := ck.Gates{Steps: rows(c.Heads), LogRates: []float32{-4, -1, 4}, StepBiases: []float32{0.5, -1, 0}}
		if name == "DeltaNet" {
			g.Betas = rows(c.Heads)
		} else {
			g.Skips = []float32{1, -0.5, 2}
		}
		t.Run(name, func(t *testing.T) {
			stateful{v.Width, c.PageBytes(), func(r *ck.Routine, y ck.Rows, first int) {
				gates := g
				gates.Steps, gates.Betas = from(g.Steps, first), from(g.Betas, first)
				r.Recur(y, from(q, first), from(k, first), from(v, first), gates, c, 0, 64)
			}}.require(t, plainRecurrence(c, q, k, v, g))
		})
	}
}
