package cpukernels

// #include "ops.h"
import "C"

import (
	"cmp"
	"math"
	"runtime"
	"unsafe"
)

// A Convolution is causal, and meets each feature with its own past.
//
// It keeps a state, as a Recurrence does. A page holds that as it was after the page's latest token. A
// span needs the pages of its last token and of the one before its first, and fills any others that it has.
type Convolution struct {
	Taps int
	// Weights are [Taps][features], and the last tap meets the token in hand. Bias may be empty.
	Weights, Bias []float32
	Fn            Activation
}

// ConvolutionBytes is the size of a convolution's part of a page.
func ConvolutionBytes(taps, features int) int { return roundUp(4*(taps-1)*features, cacheLine) }

// Convolve has its part of each page of one of the step's caches from an offset on.
func (r *Routine) Convolve(y, x Rows, c Convolution, cache, offset int) {
	if y.Width == 0 {
		return
	}
	fits := len(c.Weights) == c.Taps*y.Width && (len(c.Bias) == 0 || len(c.Bias) == y.Width)
	require(c.Taps >= 1 && c.Taps <= C.CK_MAX_TAPS && fits && y.Count == 0, "the convolution does not fit the rows")
	p := r.onRows(&C.ck_convolving, nil, 0, y.Width)
	job := C.ck_convolution{
		rows: p.rowsJob(y, x, Rows{}), place: r.placeState(cache, offset, ConvolutionBytes(c.Taps, y.Width)), taps: C.int(c.Taps),
		weights: (*C.float)(pinned(&r.pinner, c.Weights)), bias: (*C.float)(pinned(&r.pinner, c.Bias)),
	}
	job.rows.fn = C.int(c.Fn)
	add(p, job)
}

// A Recurrence is some heads of Mamba-2 or of gated DeltaNet, which package graph describes.
type Recurrence struct {
	// The heads are FirstHead to FirstHead+Heads−1. Head h reads the query and key head h/Group.
	FirstHead, Heads, Group int
	KeySize, ValueSize      int
	// A MostStep of 0 is no limit.
	LeastStep, MostStep float32
}

// Gates are what steers a Recurrence, with a column or a number for each head.
type Gates struct {
	// Betas make it gated DeltaNet.
	Steps, Betas Rows
	// Skips may be empty.
	LogRates, StepBiases, Skips []float32
}

// PageBytes is the size of this layer's part of a page.
func (c Recurrence) PageBytes() int {
	return 4 * c.Heads * c.KeySize * roundUp(c.ValueSize, C.CK_STATE_STRIP)
}

// Recur has its part of each page of one of the step's caches from an offset on.
func (r *Routine) Recur(y, q, k, v Rows, g Gates, c Recurrence, cache, offset int) {
	if c.Heads == 0 {
		return
	}
	keyWidth := ceilDiv(c.FirstHead%c.Group+c.Heads, c.Group) * c.KeySize
	require(c.PageBytes()/c.Heads <= C.CK_SCRATCH_BYTES, "impossible recurrence")
	require(y.Width == c.Heads*c.ValueSize && v.Width == y.Width && q.Width == keyWidth && k.Width == keyWidth, "the rows do not fit the heads")
	for _, width := range []int{g.Steps.Width, cmp.Or(g.Betas.Width, c.Heads), len(g.LogRates), len(g.StepBiases), cmp.Or(len(g.Skips), c.Heads)} {
		require(width == c.Heads, "the gates do not fit the heads")
	}
	p, vector := r.begin(&C.ck_recurring), func(numbers []float32) *C.float { return (*C.float)(pinned(&r.pinner, numbers)) }
	add(p, C.ck_recurrence{
		k: r.pool.kernels, place: r.placeState(cache, offset, c.PageBytes()),
		y: p.writes(y), queries: p.reads(q), keys: p.reads(k), values: p.reads(v), steps: p.reads(g.Steps), betas: p.reads(g.Betas),
		log_rates: vector(g.LogRates), step_biases: vector(g.StepBiases), skips: vector(g.Skips),
		heads: C.int(c.Heads), in_group: C.int(c.FirstHead % c.Group), group: C.int(c.Group), key_size: C.int(c.KeySize), value_size: C.int(c.ValueSize),
		least_step: C.float(c.LeastStep), most_step: C.float(cmp.Or(c.MostStep, math.MaxFloat32)),
	})
}

func (r *Routine) placeState(cache, offset, bytes int) C.ck_place {
	require(offset >= 0 && offset%4 == 0, "a page lies outside the cache")
	for len(r.stateEnds) <= cache {
		r.stateEnds = append(r.stateEnds, -1)
		r.step.caches = keep(r, make([]C.ck_cache, len(r.stateEnds))...)
	}
	r.stateEnds[cache] = max(r.stateEnds[cache], offset+bytes)
	return C.ck_place{cache: C.int(cache), offset: C.size_t(offset)}
}

// findStates gives the step's spans and caches to the operations that keep a state.
func (r *Routine) findStates(step *Step, pinner *runtime.Pinner) {
	r.step.spans, r.step.span_count = (*C.ck_span)(pinned(pinner, step.Spans)), C.int(len(step.Spans))
	r.step.rehearsal = flag(r.pool.rehearsing)
	for i, end := range r.stateEnds {
		if end < 0 {
			continue
		}
		cache := step.Caches[i]
		require(len(cache.Trails) == 0 || len(cache.Trails) >= step.Tokens, "tokens without a trail")
		for _, page := range cache.Trails {
			require(int(page)*cache.PageBytes+end <= len(cache.Memory), "a page lies outside the cache")
		}
		for _, s := range step.Spans {
			for len(cache.Trails) > 0 && s.Count > 1 && cache.Trails[s.Row+s.Count-1] >= 0 {
				s.Count--
			}
			pages := s.pages(step, cache)
			pages = pages[max(s.Position-1, 0)/PageTokens:]
			require(pages[len(pages)-1] >= 0 && (s.Position == 0 || pages[0] >= 0), "a span lacks the page of its state")
			for _, page := range pages {
				require(int(page)*cache.PageBytes+end <= len(cache.Memory), "a page lies outside the cache")
			}
		}
		unsafe.Slice(r.step.caches, len(r.stateEnds))[i] = C.ck_cache{
			memory: (*C.char)(pinned(pinner, cache.Memory)), page_bytes: C.size_t(cache.PageBytes),
			pages: (*C.int32_t)(pinned(pinner, cache.Pages)), trails: (*C.int32_t)(pinned(pinner, cache.Trails)),
		}
	}
}
