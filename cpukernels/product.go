package cpukernels

// #include "ops.h"
import "C"

import (
	"slices"
)

// MatMul sets y to x·Wᵀ + bias. With pick, row i of y comes from row pick[i] of x.
func (p *Pool) MatMul(y, x Rows, m *Matrix, pick []int32) {
	require(y.Width == int(m.c.outputs), "the rows do not fit the matrix")
	require(pick == nil && x.Count == y.Count || len(pick) == y.Count, "the row counts differ")
	x.requireIndices(pick)
	require(x.byToken().room() >= x.Count, "rows are shorter than their shape")
	p.once(Step{Tokens: y.Count, IDs: pick}, func(r *Routine) { r.product(y.byToken(), x.byToken(), []Part{{Matrix: m}}, pick != nil) })
}

// A Part is one matrix of a grouped product. It writes its run of rows from Column on, which starts a panel.
type Part struct {
	Run, Column int
	Matrix      *Matrix
}

// Product gives each run of y's rows the products with its parts, which are sorted by run. Where y has a
// row a token, all rows are run 0. Otherwise there is a run for each expert, and a row of y comes from
// its token's row of x if x has a row a token.
func (r *Routine) Product(y, x Rows, parts []Part) { r.product(y, x, parts, false) }

// With picked, product takes the rows of x that the step's IDs name, which the caller has checked.
func (r *Routine) product(y, x Rows, parts []Part, picked bool) {
	require(x.Count == 0 || x.Count == y.Count, "the row counts differ")
	if y.Width == 0 {
		return
	}
	job := C.ck_product{
		k: r.pool.kernels, x_width: C.int(x.Width), by_token: flag(x.Count < y.Count), by_ids: flag(picked),
		lone: flag(r.lone), past_caches: flag(r.pool.streamsPastCaches()),
	}
	slots := r.addParts(&job, y, x, parts)
	y.Width = roundUp(y.Width, PanelWidth)
	readX := func(p *phase) {
		if capacity := r.capacity; picked {
			defer func() { r.capacity = capacity }()
		}
		job.x, job.routing = p.reads(x), p.routing(y.Count, false)
	}
	multiplying := r.begin(&C.ck_multiplying)
	if r.lone {
		r.ownPrepared = max(r.ownPrepared, int(job.prepared_stride)+cacheLine)
		readX(multiplying)
	} else {
		r.preparedBytes = max(r.preparedBytes, slots*max(y.Count, 1)*int(job.prepared_stride))
		preparing := r.onRows(&C.ck_by_rows, C.ck_prepare_row, y.Count, x.Width)
		readX(preparing)
		add(preparing, job)
		multiplying.routing(y.Count, false)
	}
	job.y = multiplying.writes(y)
	add(multiplying, job)
}

// addParts returns the most forms in which a row is prepared.
func (r *Routine) addParts(job *C.ck_product, y, x Rows, parts []Part) (slots int) {
	var all []C.ck_part
	var firsts []C.int32_t
	var forms []*Matrix
	for _, part := range parts {
		m := part.Matrix
		require(part.Run >= len(firsts)-1 && part.Column%PanelWidth == 0, "the parts are out of order, or one starts within a panel")
		require(part.Column+int(m.c.outputs) <= y.Width && x.Width >= m.width, "the rows do not fit the matrix")
		for len(firsts) <= part.Run {
			firsts, forms = append(firsts, C.int32_t(len(all))), nil
		}
		slot := slices.IndexFunc(forms, func(other *Matrix) bool { return C.ck_prepare_alike(job.k, &m.c, &other.c) != 0 })
		if slot < 0 {
			slot, forms = len(forms), append(forms, m)
		}
		all, slots = append(all, C.ck_part{m: m.c, bytes: C.int64_t(m.bytes), column: C.int(part.Column), slot: C.int(slot)}), max(slots, len(forms))
		job.prepared_stride = max(job.prepared_stride, C.ck_prepared_stride(job.k, &m.c))
	}
	job.parts, job.first_part, job.runs = keep(r, all...), keep(r, append(firsts, C.int32_t(len(all)))...), C.int(len(firsts))
	return slots
}

// Lookup sets row i of y to row ids[i]−firstID of m, or to zero where m has no such row.
func (p *Pool) Lookup(y Rows, m *Matrix, ids []int32, firstID int) {
	require(len(ids) == y.Count, "the rows do not fit the table")
	p.once(Step{Tokens: y.Count, IDs: ids}, func(r *Routine) { r.Lookup(y.byToken(), m, firstID, false) })
}

// Lookup takes the step's IDs or its Positions.
func (r *Routine) Lookup(y Rows, m *Matrix, firstID int, byPosition bool) {
	require(y.Width == m.width, "the rows do not fit the table")
	if y.Width > 0 {
		p := r.onRows(&C.ck_by_rows, C.ck_lookup_row, 0, y.Width)
		add(p, C.ck_lookup_job{k: r.pool.kernels, m: m.c, y: p.writes(y), first_id: C.int(firstID), by_position: flag(byPosition)})
		r.looksUp[flag(byPosition)] = true
	}
}

// Route gives each token its likeliest experts, by a softmax of its logits. With renormalize, their
// weights sum to one.
func (r *Routine) Route(logits Rows, picks int, renormalize bool) {
	require(picks >= 1 && picks <= logits.Width && 4*logits.Width <= C.CK_SCRATCH_BYTES, "impossible routing")
	work := &C.ck_by_rows
	if r.lone {
		work = &C.ck_by_each
	}
	choosing, sorting := r.onRows(work, C.ck_choose_row, 0, logits.Width), r.onRows(&C.ck_sorting, nil, 0, logits.Width)
	add(choosing, C.ck_route_job{routing: choosing.routing(picks, true), logits: choosing.reads(logits), renormalize: flag(renormalize)})
	add(sorting, C.ck_route_job{routing: sorting.routing(picks, true)})
}

// Choose does for one token what Route does. It fills experts, in rising order, and their weights.
func Choose(experts []int32, weights, logits []float32, renormalize bool) {
	require(len(experts) >= 1 && len(experts) <= len(logits), "impossible routing")
	picks := make([]C.ck_pick, len(experts))
	C.ck_choose(&picks[0], C.int(len(picks)), floats(logits), C.int(len(logits)), flag(renormalize))
	for i, pick := range picks {
		experts[i], weights[i] = int32(pick.expert), float32(pick.weight)
	}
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
