package cuda

/*
#include "calls.h"
#include "arguments.h"
*/
import "C"

import (
	"cmp"
	"math"
	"unsafe"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

// A batch is the step in hand.
type batch struct {
	spans []cpukernels.Span
	pages []address
	// lists has the spans and then the pages of each group.
	lists mirror
	// longest is the most pages that a sequence has.
	longest int
}

func (d *device) Begin(step *backend.Step) {
	d.movePages(step)
	d.step = step
	b := &d.batch
	b.spans, b.pages, b.longest = step.AppendSpans(b.spans[:0], C.SPAN_ROWS), b.pages[:0], 0
	for group, numbers := range step.Pages {
		for _, number := range numbers {
			b.pages = append(b.pages, d.page(group, number))
		}
	}
	for _, run := range step.Runs {
		b.longest = max(b.longest, ceilDiv(int(run.Position+run.Count), backend.PageTokens))
	}
	spans, pages := bytesOf(b.spans), bytesOf(b.pages)
	if size := len(spans) + len(pages); d.grow(&b.lists, size, true) {
		lists := unsafe.Slice((*byte)(b.lists.host), size)
		copy(lists[copy(lists, spans):], pages)
		d.send(b.lists.at, lists)
	}
}

func (d *device) attend(i code.Attend, m *backend.Memory, tokens int) {
	const threads = 32 * C.ATTENTION_WARPS
	y, k, a, place := m.Rows(i.Y, tokens), m.Rows(i.K, tokens), i.Attention, i.Cache
	if y.Empty() {
		return
	}
	for _, run := range d.step.Runs {
		unseen := max(int(run.Position)+1-cmp.Or(a.Window, math.MaxInt), 0)
		d.work.CacheBytes += int64(int(run.Position+run.Count)-unseen) * int64(a.PageBytes()/backend.PageTokens)
	}
	spans, splits, variant := len(d.batch.spans), d.splits(y.Count, a.Heads), variantOf(cpukernels.Layout{Format: a.Format})
	if splits > 1 {
		d.grow(&d.partials, 4*(a.HeadSize+2)*y.Count*a.Heads*splits, false)
	}
	arguments := C.attention_arguments{
		y: rowsOf(y), q: rowsOf(m.Rows(i.Q, tokens)), k: rowsOf(k), v: rowsOf(m.Rows(i.V, tokens)),
		query_rests: rowsOf(m.Rows(i.QueryRests, tokens)), key_rests: rowsOf(m.Rows(i.KeyRests, tokens)), rest: C.int(a.Rest),
		slopes: d.slopesOf(a), sinks: addressOf(m.Vector(i.Sinks)), partials: d.partials.at, splits: C.int(splits),
		spans: d.batch.lists.at, pages: d.batch.lists.at + address(spans*C.sizeof_span+place.Group*len(d.step.Pages[0])*C.sizeof_ulonglong), page_offset: C.longlong(place.Offset),
		head_size: C.int(a.HeadSize), padded_head_size: C.int(a.PaddedHeadSize()), first_head: C.int(a.FirstHead), heads: C.int(a.Heads), group: C.int(a.Group),
		window: C.int(min(cmp.Or(a.Window, math.MaxInt32), math.MaxInt32)), coarse_slopes: flag(a.CoarseSlopes), scale: C.float(a.Scale), soft_cap: C.float(a.SoftCap),
	}
	launch(d.GPU, kernel{"store", variant}, grid{k.Width / a.HeadSize, spans, 1, threads}, &arguments)
	attend := kernel{"attend", variant}
	if spans == y.Count {
		attend.name = "attend_one"
	}
	if a.HeadSize > C.NARROW_HEAD {
		attend.name += "_wide"
	}
	launch(d.GPU, attend, grid{a.Heads, spans, splits, threads}, &arguments)
	if splits > 1 {
		launch(d.GPU, kernel{name: "merge_splits"}, grid{a.Heads, y.Count, 1, threads}, &arguments)
	}
}

// splits is the number of blocks that share a query's pages, so that a few queries fill the card. Few
// tokens are split as one is, which gives each page the same block and so each token the same bits.
func (d *device) splits(tokens, heads int) int {
	const enoughBlocks = 1024
	if d.options.Deterministic {
		return 1
	}
	if tokens <= mostStreamedRows {
		tokens = 1
	}
	return max(min(ceilDiv(d.batch.longest, C.ATTENTION_WARPS), enoughBlocks/(tokens*heads)), 1)
}

func (d *device) slopesOf(a *cpukernels.Attention) address {
	if _, known := d.slopes[a]; !known {
		var err error
		d.slopes[a], err = d.upload(bytesOf(a.Slopes))
		d.fail(err)
	}
	return d.slopes[a]
}
