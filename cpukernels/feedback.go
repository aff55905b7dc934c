package cpukernels

// #include "ops.h"
import "C"

import "runtime"

// A Feedback has the quantizer choose codes one input after another, so that each makes up for the errors before it.
// Inputs are counted up to whole groups. With e the errors of a row in that order, what is kept small is the sum
// over i of Factor[i][i] · (e[i] + the sum over k < i of Factor[i][k] · e[k])².
type Feedback struct {
	// Order has the inputs. It takes the groups one after another, in any order.
	Order  []int32
	Factor Rows
}

func (f *Feedback) pin(pinner *runtime.Pinner, w *Weights, threads int) C.ck_feedback {
	inputs := roundUp(w.Columns, w.Group)
	require(w.Format.integer() && !w.Sources[0].Format.quantized() && w.Inputs == w.Columns, "feedback is for quantizing whole rows of floats")
	require(len(f.Order) == inputs && f.Factor.Count == inputs && f.Factor.Width == inputs && f.Factor.byToken().room() >= inputs, "the feedback does not fit the matrix")
	seen := make([]bool, inputs)
	for i, input := range f.Order {
		require(input >= 0 && int(input) < inputs && !seen[input] && int(input)/w.Group == int(f.Order[i-i%w.Group])/w.Group, "the order does not go by groups")
		seen[input] = true
	}
	return C.ck_feedback{
		inputs: C.int(inputs), order: (*C.int32_t)(pinned(pinner, f.Order)), factor: (*C.float)(pinned(pinner, f.Factor.Data)), stride: C.size_t(f.Factor.Stride),
		panels: (*C.float)(pinned(pinner, make([]float32, threads*2*inputs*PanelWidth))),
	}
}
