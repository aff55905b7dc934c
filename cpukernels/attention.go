package cpukernels

/*
#cgo noescape ck_attend
#cgo nocallback ck_attend
#include "ops.h"
*/
import "C"

import "unsafe"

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

// A Span is consecutive tokens of one sequence, and a unit of work for a thread.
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
	if y.empty() || len(batch.Spans) == 0 {
		return
	}
	require(a.HeadSize <= 512 && (len(a.Slopes) == 0 || len(a.Slopes) == a.Heads), "impossible attention")
	room := len(cache) - a.PageBytes()
	for _, s := range batch.Spans {
		end := int(s.Pages) + ceilDiv(int(s.Position+s.Count), PageTokens)
		require(min(s.Row, s.Count-1, s.Position, s.Pages) >= 0 && int(s.Row+s.Count) <= y.Count && end <= len(batch.Pages), "a span lies outside the batch")
		for _, page := range batch.Pages[int(s.Pages)+a.firstKey(int(s.Position))/PageTokens : end] {
			require(page >= 0 && int(page)*pageStride <= room, "a page lies outside the cache")
		}
	}
	c := C.ck_attention{
		format: C.int(a.Format), head_size: C.int(a.HeadSize), padded_head_size: C.int(a.PaddedHeadSize()),
		first_head: C.int(a.FirstHead), heads: C.int(a.Heads), group: C.int(a.Group), kv_heads: C.int(a.kvHeads()),
		window: C.int(a.Window), coarse_slopes: flag(a.CoarseSlopes), scale: C.float(a.Scale), soft_cap: C.float(a.SoftCap),
		page_bytes: C.size_t(pageStride), spans: C.int(len(batch.Spans)),
		q_stride: C.int(q.Stride), k_stride: C.int(k.Stride), v_stride: C.int(v.Stride), y_stride: C.int(y.Stride),
	}
	width, kvWidth := a.Heads*a.HeadSize, a.kvHeads()*a.HeadSize
	C.ck_attend(p.threads, p.kernels, &c, unsafe.Pointer(&cache[0]), (*C.ck_span)(unsafe.Pointer(&batch.Spans[0])),
		ints(batch.Pages), floats(a.Slopes), y.first(y.Count, width), q.first(y.Count, width), k.first(y.Count, kvWidth), v.first(y.Count, kvWidth))
}
