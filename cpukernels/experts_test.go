package cpukernels_test

import (
	"math"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

func TestRouters(t *testing.T) {
	var logits []float32
	for _, chance := range []float64{0.9, 0.1, 0.6, 0.5, 0.2, 0.3} {
		logits = append(logits, float32(math.Log(chance/(1-chance))))
	}
	for name, test := range map[string]struct {
		ck.Router
		experts []int32
		weights []float64
	}{
		"softmax, by odds of 9 and 1.5": {ck.Router{Renormalize: true, Scales: []float32{2, 1, 3, 1, 1, 1}}, []int32{0, 2}, []float64{2 * 9 / 10.5, 3 * 1.5 / 10.5}},
		"sigmoid":                       {ck.Router{Sigmoid: true, Scale: 2}, []int32{0, 2}, []float64{1.8, 1.2}},
		"a bias only chooses":           {ck.Router{Sigmoid: true, Renormalize: true, Bias: []float32{0, 0, 0, 0, 0, 0.5}}, []int32{0, 5}, []float64{0.75, 0.25}},
		"the best two make a group":     {ck.Router{Sigmoid: true, Groups: 3, TopGroups: 1}, []int32{2, 3}, []float64{0.6, 0.5}},
		"scores below zero still count": {ck.Router{Sigmoid: true, Groups: 3, TopGroups: 1, Bias: slices.Repeat([]float32{-2}, 6)}, []int32{2, 3}, []float64{0.6, 0.5}},
	} {
		test.Picks = 2
		experts, weights := test.Choose(logits)
		if !slices.Equal(experts, test.experts) {
			t.Errorf("%s: got the experts %v", name, experts)
		}
		for i, want := range test.weights {
			requireClose(t, name, weights[i], want, 1e-6)
		}
		if _, weights := test.Choose(append(slices.Clone(logits[:5]), float32(math.NaN()))); !math.IsNaN(float64(weights[0])) {
			t.Errorf("%s: a NaN gave %v", name, weights)
		}
	}
}
