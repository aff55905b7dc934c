package cpukernels

// #include "ops.h"
import "C"

// PageTokens is the number of tokens in a page of the KV cache.
const PageTokens = C.CK_PANEL

// Attention describes one layer's attention over some of a model's query heads.
type Attention struct {
	// Format is that of the cache: F32 or F16.
	Format   Format
	HeadSize int
	// The query heads are FirstHead to FirstHead+Heads−1. Head h reads KV head h/Group.
	FirstHead, Heads, Group int
	Scale, SoftCap          float32
	// Slopes is empty or has the ALiBi slope of each of the Heads.
	Slopes []float32
	// CoarseSlopes makes the bias Scale·slope·(key position), with the slope, the position and their
	// product each rounded to bf16.
	CoarseSlopes bool
	// Window, unless 0, is the number of keys that a token sees, its own included.
	Window int
}

// A Span is consecutive tokens of one sequence.
type Span struct {
	// Row is the first token's row among the activations, and Position its place in the sequence.
	Row, Count, Position int32
	// Pages is where the sequence's page numbers start in Batch.Pages.
	Pages int32
}

// A Batch says which sequences the rows of a step belong to.
type Batch struct {
	Spans []Span
	Pages []int32
}

func (a *Attention) kvHeads() int {
	if a.Heads == 0 {
		return 0
	}
	return (a.FirstHead+a.Heads-1)/a.Group - a.FirstHead/a.Group + 1
}

// firstKey is the position of the earliest key that a token sees.
func (a *Attention) firstKey(position int) int {
	if a.Window == 0 {
		return 0
	}
	return max(position+1-a.Window, 0)
}

// PaddedHeadSize is the length of a value in the cache.
func (a *Attention) PaddedHeadSize() int { return roundUp(a.HeadSize, 16) }

// PageBytes is the size of this layer's part of a page.
func (a *Attention) PageBytes() int {
	return a.kvHeads() * (a.HeadSize + a.PaddedHeadSize()) * PageTokens * sourceTypes[a.Format].size
}

// Attend stores k and v in the cache, and sets y to what the queries q draw from their sequences.
// This layer's part of page i starts at cache[i*pageStride]. The numbers of pages that a window has
// passed are not read.
func (p *Pool) Attend(y, q, k, v Rows, a *Attention, cache []byte, pageStride int, batch Batch) {
	for _, s := range batch.Spans {
		require(int(s.Row+s.Count) <= y.Count, "a span lies outside the batch")
	}
	kv := Rows{Width: a.kvHeads() * a.HeadSize}
	step := Step{Tokens: y.Count, Spans: batch.Spans, Caches: []Cache{{cache, pageStride, batch.Pages}}}
	if heads := (Rows{Width: a.Heads * a.HeadSize}); y.Width > 0 {
		p.once(step, func(r *Routine) { r.Attend(y.like(heads), q.like(heads), k.like(kv), v.like(kv), a, 0, 0) })
	}
}

// A Cache is pages that lie PageBytes apart, and the page numbers to which a step's spans point.
type Cache struct {
	Memory    []byte
	PageBytes int
	Pages     []int32
}

// Attend has its part of each page of one of the step's caches from an offset on.
func (r *Routine) Attend(y, q, k, v Rows, a *Attention, cache, offset int) {
	if a.Heads == 0 {
		return
	}
	require(a.HeadSize <= 512 && (len(a.Slopes) == 0 || len(a.Slopes) == a.Heads), "impossible attention")
	width, kvWidth := a.Heads*a.HeadSize, a.kvHeads()*a.HeadSize
	require(y.Width == width && q.Width == width && k.Width == kvWidth && v.Width == kvWidth, "the rows do not fit the heads")
	job := C.ck_attention{
		k: r.pool.kernels, plan: C.int(r.planFor(a, cache, offset)), page_offset: C.size_t(offset), lone: flag(r.lone),
		format: C.int(a.Format), head_size: C.int(a.HeadSize), padded_head_size: C.int(a.PaddedHeadSize()),
		window: C.int(a.Window), coarse_slopes: flag(a.CoarseSlopes), scale: C.float(a.Scale), soft_cap: C.float(a.SoftCap),
		slopes: (*C.float)(pinned(&r.pinner, a.Slopes)),
	}
	attending := r.begin(&C.ck_attending)
	storing := attending
	if !r.lone {
		storing = r.begin(&C.ck_storing)
	}
	if job.keys, job.values = storing.reads(k), storing.reads(v); !r.lone {
		add(storing, job)
	}
	job.q, job.y = attending.reads(q), attending.writes(y)
	add(attending, job)
	r.fence = C.CK_THREADS
	add(r.begin(&C.ck_merging), job)
	r.fence = C.CK_THREADS
}
