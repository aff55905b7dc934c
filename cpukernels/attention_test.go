package cpukernels_test

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

func plainAttention(a ck.Attention, q, k, v ck.Rows, position, head int) []float64 {
	kv := ((a.FirstHead+head)/a.Group - a.FirstHead/a.Group) * a.HeadSize
	out, total := make([]float64, a.HeadSize), 0.0
	for key := position; key >= 0 && (a.Window == 0 || position-key < a.Window); key-- {
		score := 0.0
		for d := range a.HeadSize {
			score += float64(q.Row(position)[head*a.HeadSize+d]*k.Row(key)[kv+d]) * float64(a.Scale)
		}
		if limit := float64(a.SoftCap); limit != 0 {
			score = limit * math.Tanh(score/limit)
		}
		if a.Slopes != nil {
			score += float64(a.Slopes[head]) * float64(key-position)
		}
		total += math.Exp(score)
		for d := range out {
			out[d] += math.Exp(score) * float64(v.Row(key)[kv+d])
		}
	}
	for d := range out {
		out[d] /= total
	}
	return out
}

// heldExactly returns heads that a cache loses nothing of. For Int8, they are whole codes after the Hadamard
// transform, which is here by its definition, in blocks of powers of two.
func heldExactly(t testing.TB, random *rand.Rand, format ck.Format, tokens, heads, size int) ck.Rows {
	x := exactActivations(t, random, tokens, heads*size)
	if format != ck.Int8 {
		return x
	}
	for at, head := range slices.Collect(slices.Chunk(x.Data, size)) {
		scale := 1 / float64(1+at%5)
		for len(head) > 0 {
			block := head[:1<<(bits.Len(uint(len(head)))-1)]
			codes := slices.Clone(block)
			for j := range codes {
				codes[j] *= float32(1 - 2*random.IntN(2)) // or the largest codes would add up to one large feature
			}
			for i := range block {
				sum := 0.0
				for j, code := range codes {
					sum += float64(code) * float64(1-2*(bits.OnesCount(uint(i&j))%2))
				}
				block[i] = float32(sum * scale / math.Sqrt(float64(len(block))))
			}
			head = head[len(block):]
		}
	}
	return x
}

// attentionTolerance allows an 8-bit cache its queries and weights of 16 bits. In these tests the two roundings
// give a result a standard deviation of up to 1e-4.
var attentionTolerance = map[ck.Format]float64{ck.F32: 1e-5, ck.F16: 1e-5, ck.Int8: 5e-4}

func attendInSteps(t testing.TB, pool *ck.Pool, a ck.Attention, q, k, v ck.Rows, step int) ck.Rows {
	cache := slices.Repeat([]byte{0xff}, 5*a.PageBytes()) // stale slots are NaN
	y := guarded(t, q.Count, a.Heads*a.HeadSize, a.Heads*a.HeadSize)
	for at := 0; at < q.Count; at += step {
		span := ck.Span{Row: int32(at), Count: int32(min(step, q.Count-at)), Position: int32(at), Pages: 1}
		pool.Attend(y, q, k, v, &a, cache, a.PageBytes(), ck.Batch{Spans: []ck.Span{span}, Pages: []int32{0, 2, 4, 0, 3, 1}})
	}
	return y
}

func requireAttention(t *testing.T, a ck.Attention, y, q, k, v ck.Rows, tolerance float64) {
	t.Helper()
	requireRows(t, fmt.Sprint(a), y, tolerance, func(position int) (want []float64) {
		for head := range a.Heads {
			want = append(want, plainAttention(a, q, k, v, position, head)...)
		}
		return want
	})
}

func TestAttentionMatchesItsDefinitionInAnySteps(t *testing.T) {
	const tokens = 300
	cases := []ck.Attention{
		{Format: ck.F32, HeadSize: 7, FirstHead: 2, Heads: 3, Group: 3, Scale: 0.4, Slopes: []float32{0.01, 0.5, 2}},
		{Format: ck.F16, HeadSize: 80, Heads: 2, Group: 1, Scale: 0.2, Window: 70},
		{Format: ck.F32, HeadSize: 16, Heads: 5, Group: 5, Scale: 1, SoftCap: 3, Window: 5},
		{Format: ck.Int8, HeadSize: 80, Heads: 2, Group: 1, Scale: 0.2, Window: 70},
		{Format: ck.Int8, HeadSize: 16, FirstHead: 2, Heads: 3, Group: 3, Scale: 0.4, Slopes: []float32{0.01, 0.5, 2}},
	}
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(7, 7))
		for _, a := range cases {
			q := normalRows(t, random, tokens, a.Heads*a.HeadSize)
			k, v := heldExactly(t, random, a.Format, tokens, a.Heads, a.HeadSize), heldExactly(t, random, a.Format, tokens, a.Heads, a.HeadSize)
			y := attendInSteps(t, pool, a, q, k, v, tokens)
			requireAttention(t, a, y, q, k, v, attentionTolerance[a.Format])
			for _, step := range []int{1, 33} {
				if !slices.Equal(attendInSteps(t, pool, a, q, k, v, step).Data, y.Data) {
					t.Errorf("%v: steps of %d tokens give other bits", a, step)
				}
			}
		}
	})
}

func TestAttentionAtEveryRowCount(t *testing.T) {
	const size = 48 // a wide tile and a narrow one
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(7, 8))
		for _, format := range []ck.Format{ck.F16, ck.Int8} {
			q, k, v := normalRows(t, random, 3, 33*size), heldExactly(t, random, format, 3, 1, size), heldExactly(t, random, format, 3, 1, size)
			var before []float32
			for heads := 1; heads <= 33; heads++ {
				a := ck.Attention{Format: format, HeadSize: size, Heads: heads, Group: heads, Scale: 0.2}
				y := attendInSteps(t, pool, a, q, k, v, 1)
				requireAttention(t, a, y, q, k, v, attentionTolerance[format])
				if !slices.Equal(y.Row(2)[:len(before)], before) {
					t.Errorf("%v: one more head gives the others other bits", a)
				}
				before = y.Row(2)
			}
		}
	})
}

// Without the Hadamard transform the large feature would leave the others a level or two.
func TestAnInt8CacheKeepsTheNeighboursOfALargeFeature(t *testing.T) {
	const tokens, size = 70, 120
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(7, 9))
		q, k, v := normalRows(t, random, tokens, size), normalRows(t, random, tokens, size), normalRows(t, random, tokens, size)
		for r := range tokens {
			k.Row(r)[5], q.Row(r)[5] = 100, 0
		}
		a := ck.Attention{Format: ck.Int8, HeadSize: size, Heads: 1, Group: 1, Scale: 0.1}
		requireAttention(t, a, attendInSteps(t, pool, a, q, k, v, tokens), q, k, v, 0.07)
	})
}

func TestWhatACacheCannotHoldSpoilsOnlyTheTokensThatSeeIt(t *testing.T) {
	const tokens, size, culprit, window = 20, 16, 9, 5
	nan, infinity := float32(math.NaN()), float32(math.Inf(1))
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for _, c := range []struct {
			format ck.Format
			number float32
			fits   bool
		}{
			{ck.F16, 65504, true}, {ck.F16, 65520, false}, {ck.F16, -1e9, false}, {ck.F16, nan, false},
			{ck.Int8, -1e9, true}, {ck.Int8, infinity, false}, {ck.Int8, nan, false},
		} {
			for which, name := range []string{"key", "value"} {
				random := rand.New(rand.NewPCG(7, 10))
				q, held := normalRows(t, random, tokens, size), []ck.Rows{normalRows(t, random, tokens, size), normalRows(t, random, tokens, size)}
				held[which].Row(culprit)[3] = c.number
				a := ck.Attention{Format: c.format, HeadSize: size, Heads: 1, Group: 1, Scale: 0.1, Window: window}
				for i, got := range attendInSteps(t, pool, a, q, held[0], held[1], tokens).Data {
					if token := i / size; math.IsNaN(float64(got)) != (!c.fits && token >= culprit && token < culprit+window) {
						t.Fatalf("%v in a %s: token %d gets %v", c, name, token, got)
					}
				}
			}
		}
	})
}

func TestSumsOverAnInt8CacheDoNotOverflow(t *testing.T) {
	const size = 512
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		// A single feature becomes equal codes, all the largest.
		q, k := guarded(t, 2, size, size), guarded(t, 2, size, size)
		clear(q.Data)
		clear(k.Data)
		q.Row(1)[0], k.Row(0)[0], k.Row(1)[0] = 1, 1, -1
		a := ck.Attention{Format: ck.Int8, HeadSize: size, Heads: 1, Group: 1, Scale: 1}
		requireAttention(t, a, attendInSteps(t, pool, a, q, k, k, 2), q, k, k, 1e-4)
	})
}
