package cpukernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

func TestLatentAttentionWithSinksMatchesItsDefinition(t *testing.T) {
	const tokens, heads = 140, 3
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(11, 11))
		for _, c := range []struct {
			format     ck.Format
			size, rest int
		}{{ck.F32, 20, 6}, {ck.F16, 27, 6}, {ck.Int8, 48, 16}} {
			format, size, rest := c.format, c.size, c.rest
			a, sinks := ck.Attention{Format: format, HeadSize: size, Rest: rest, Heads: heads, Group: heads, Scale: 0.2}, []float32{-3, 0, 4}
			q, qRests := normalRows(t, random, tokens, heads*size), normalRows(t, random, tokens, heads*rest)
			k, kRests := heldExactly(t, random, format, tokens, 1, size), heldExactly(t, random, format, tokens, 1, rest)
			attend := func(step int) []float32 {
				y := guarded(t, tokens, q.Width, q.Width)
				cache := ck.Cache{Memory: slices.Repeat([]byte{0xff}, 3*a.PageBytes()), PageBytes: a.PageBytes(), Pages: []int32{2, 0, 1}}
				for at := 0; at < tokens; at += step {
					r := pool.NewRoutine(step == 1)
					r.Attend(from(y, at), ck.Heads{Q: from(q, at), QueryRests: from(qRests, at), K: from(k, at), KeyRests: from(kRests, at), Sinks: sinks}, &a, 0, 0)
					err := r.Run(&ck.Step{Tokens: step, Spans: []ck.Span{{Count: int32(step), Position: int32(at)}}, Caches: []ck.Cache{cache}}, new(ck.Cost))
					if r.Close(); err != nil {
						t.Fatal(err)
					}
				}
				return y.Data
			}
			y := attend(tokens)
			for at := range tokens * heads {
				token, head := at/heads, at%heads
				query := widen(slices.Concat(q.Row(token)[head*size:][:size], qRests.Row(token)[head*rest:][:rest]), 0)
				mixed, total := make([]float64, size), math.Exp(float64(sinks[head]))
				for earlier := range token + 1 {
					key, score := widen(slices.Concat(k.Row(earlier), kRests.Row(earlier)), 0), 0.0
					for i := range key {
						score += query[i] * key[i] * float64(a.Scale)
					}
					for i := range mixed {
						mixed[i] += math.Exp(score) * key[i]
					}
					total += math.Exp(score)
				}
				for i := range mixed {
					requireClose(t, "result", y[at*size+i], mixed[i]/total, attentionTolerance[format])
				}
			}
			if !slices.Equal(attend(1), y) {
				t.Error("single tokens give other bits")
			}
		}
	})
}
