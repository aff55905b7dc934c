package cpukernels_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

func TestActivations(t *testing.T) {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	functions := map[ck.Activation]func(float64) float64{
		ck.SiLU:        func(x float64) float64 { return x * sigmoid(x) },
		ck.GELU:        func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
		ck.GELUTanh:    func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
		ck.QuickGELU:   func(x float64) float64 { return x * sigmoid(1.702*x) },
		ck.ReLU:        func(x float64) float64 { return max(x, 0) },
		ck.ReLUSquared: func(x float64) float64 { return max(x, 0) * max(x, 0) },
		ck.Tanh:        math.Tanh,
		ck.Sigmoid:     sigmoid,
		ck.Identity:    func(x float64) float64 { return x },
	}
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		x, y := guarded(t, 1, 1003, 1003), guarded(t, 1, 1003, 1003)
		for i := range x.Data {
			x.Data[i] = float32(math.Pow(float64(i-501)/50, 3))
		}
		for fn, reference := range functions {
			pool.Activate(y, x, ck.Rows{}, fn)
			for i, got := range y.Data {
				want := reference(float64(x.Data[i]))
				requireClose(t, fmt.Sprint(fn, x.Data[i]), got, want, 5e-7*max(1, math.Abs(want)))
			}
		}
	})
}

func TestNorms(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(5, 5))
		for _, unit := range []int{3, 37, 111} {
			for _, centered := range []bool{false, true} {
				x, y, learned := normalRows(t, random, 4, 111), guarded(t, 4, 111, 111), normalRows(t, random, 2, unit)
				pool.Normalize(y, x, ck.Norm{Unit: unit, Weight: learned.Row(0), Bias: learned.Row(1), Centered: centered, Eps: 0.01})
				for at := 0; at < len(x.Data); at += unit {
					var mean, variance float64
					for _, v := range x.Data[at:][:unit] {
						if centered {
							mean += float64(v) / float64(unit)
						}
						variance += float64(v*v) / float64(unit)
					}
					for i, v := range x.Data[at:][:unit] {
						want := (float64(v)-mean)/math.Sqrt(variance-mean*mean+0.01)*float64(learned.Row(0)[i]) + float64(learned.Row(1)[i])
						requireClose(t, "norm", y.Data[at+i], want, 2e-5)
					}
				}
			}
		}
	})
}

func TestLogSumExp(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		x := normalRows(t, rand.New(rand.NewPCG(6, 6)), 1, 50001).Data
		x[7], x[50000] = float32(math.Inf(-1)), 17
		sum := 0.0
		for _, v := range x {
			sum += math.Exp(float64(v))
		}
		if largest, got := pool.LogSumExp(x); largest != 17 || math.Abs(got-math.Log(sum)) > 2e-6 {
			t.Errorf("got %v and %v, want 17 and %v", largest, got, math.Log(sum))
		}
		x[99] = float32(math.NaN())
		if _, got := pool.LogSumExp(x); !math.IsNaN(got) {
			t.Errorf("a NaN gave %v", got)
		}
	})
}
