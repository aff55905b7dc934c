package cpukernels

// #include "ops.h"
import "C"

import (
	"cmp"
	"runtime"
)

// A Router gives a token its likeliest experts, by a softmax of its logits.
type Router struct {
	Picks int
	// Renormalize makes their weights sum to one.
	Renormalize bool
	// Sigmoid takes each logit's sigmoid in place of the softmax. Bias, unless empty, is added to that only for
	// choosing. With Groups above 1, the choice is within the TopGroups whose two best experts have the largest sum.
	Sigmoid           bool
	Bias              []float32
	Groups, TopGroups int
	// Scale, unless 0, multiplies the final weights, and so do Scales, by expert, unless they are empty.
	Scale  float32
	Scales []float32
}

func (r *Router) pin(pinner *runtime.Pinner, kernels *C.ck_kernels, experts int) C.ck_router {
	fits := func(vector []float32) bool { return len(vector) == 0 || len(vector) == experts }
	require(r.Picks >= 1 && r.Picks <= experts && 4*C.CK_CHOOSING_FLOATS*experts <= C.CK_SCRATCH_BYTES, "impossible routing")
	require(fits(r.Bias) && fits(r.Scales) && 2*r.Groups <= max(experts, 2) && r.TopGroups >= 0, "the router does not fit the experts")
	return C.ck_router{
		k: kernels, sigmoid: flag(r.Sigmoid), renormalize: flag(r.Renormalize), groups: C.int(r.Groups), top_groups: C.int(r.TopGroups),
		scale: C.float(cmp.Or(r.Scale, 1)), bias: (*C.float)(pinned(pinner, r.Bias)), scales: (*C.float)(pinned(pinner, r.Scales)),
	}
}

// Route chooses each token's experts.
func (r *Routine) Route(logits Rows, how Router) {
	router, work := how.pin(&r.pinner, r.pool.kernels, logits.Width), &C.ck_by_rows
	if r.lone {
		work = &C.ck_by_each
	}
	choosing, sorting := r.onRows(work, C.ck_choose_row, 0, logits.Width), r.onRows(&C.ck_sorting, nil, 0, logits.Width)
	add(choosing, C.ck_route_job{routing: choosing.routing(how.Picks, true), logits: choosing.reads(logits), router: router})
	add(sorting, C.ck_route_job{routing: sorting.routing(how.Picks, true)})
}

// Choose does for one token what Route does. It returns the experts in rising order, and their weights.
func (r *Router) Choose(logits []float32) (experts []int32, weights []float32) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	router, picks := r.pin(&pinner, portable.table, len(logits)), make([]C.ck_pick, r.Picks)
	C.ck_choose(&router, &picks[0], C.int(len(picks)), floats(logits), C.int(len(logits)), floats(make([]float32, C.CK_CHOOSING_FLOATS*len(logits))))
	for _, pick := range picks {
		experts, weights = append(experts, int32(pick.expert)), append(weights, float32(pick.weight))
	}
	return experts, weights
}

// Combine sets each token's row of y to the weighted sum of its rows of x, in the order of the experts.
// It takes only the experts from first up to end.
func (r *Routine) Combine(y, x Rows, first, end int) {
	require(y.Count == 0 && x.Count > 0 && x.Width == y.Width, "the rows do not fit the routes")
	p := r.onRows(&C.ck_by_slices, C.ck_combine_piece, 0, y.Width)
	job := C.ck_combine_job{rows: C.ck_rows_job{k: r.pool.kernels, y: p.writes(y), x: p.reads(x)}, routing: p.routing(x.Count, false)}
	job.first, job.end = C.int(first), C.int(end)
	add(p, job)
}
