package engine

import (
	"container/list"
	"slices"

	"github.com/cleave/cleave/internal/run/backend"
)

// A sequence is tokens and the pages that cache them.
type sequence struct {
	tokens []int
	// cached tokens have their keys and values in pages.
	cached int
	pages  []int32
	// wanted is the first token whose logits have yet to be consumed. At len(tokens) the sequence rests.
	wanted int
	// encoding counts the rotary switches that the sequence had passed when its cache was computed.
	encoding int
	// named pages are known by their contents, and digest is that of the last of them.
	named  int
	digest digest
	// private sequences neither reuse prefixes nor leave any.
	private bool
}

// pages counts the sequences that hold each page of the KV cache. Sequences share the pages of their
// common past, and a shared page is copied before it is written.
type pages struct {
	limit   int
	holders []int32
	// free is a stack, so that memory which has been touched is used again first.
	free []int32
	prefixes
}

func newPages(limit int) *pages {
	return &pages{limit: limit, prefixes: prefixes{pageOf: map[digest]int32{}, digestOf: map[int32]digest{}, idleAt: map[int32]*list.Element{}}}
}

func (p *pages) available() int { return len(p.free) + p.idle.Len() + p.limit - len(p.holders) }

func (p *pages) take() int32 {
	if len(p.free) == 0 {
		if len(p.holders) < p.limit {
			p.holders = append(p.holders, 1)
			return int32(len(p.holders) - 1)
		}
		p.trimIdle(p.idle.Len() - 1)
	}
	page := p.free[len(p.free)-1]
	p.free, p.holders[page] = p.free[:len(p.free)-1], 1
	return page
}

func (p *pages) hold(page int32) {
	if p.holders[page]++; p.holders[page] == 1 {
		p.idle.Remove(p.idleAt[page])
		delete(p.idleAt, page)
	}
}

func (p *pages) drop(page int32) {
	if p.holders[page]--; p.holders[page] > 0 {
		return
	}
	if _, named := p.digestOf[page]; named {
		p.idleAt[page] = p.idle.PushBack(page)
		p.trimIdle(maxIdle(p.limit))
	} else {
		p.free = append(p.free, page)
	}
}

// release empties a sequence's cache. Its tokens stay, so it can be computed again.
func (p *pages) release(seq *sequence) {
	// A page is of no use without those before it, so the last is the first to be evicted.
	for _, page := range slices.Backward(seq.pages) {
		p.drop(page)
	}
	seq.pages, seq.cached, seq.named, seq.digest = seq.pages[:0], 0, 0, digest{}
}

// fork returns a sequence that continues seq with one more token.
func (p *pages) fork(seq *sequence, token int) *sequence {
	for _, page := range seq.pages {
		p.hold(page)
	}
	child := *seq
	child.tokens, child.pages = slices.Concat(seq.tokens, []int{token}), slices.Clone(seq.pages)
	return &child
}

func (p *pages) sharesOpenPage(seq *sequence) bool {
	return seq.cached%backend.PageTokens != 0 && p.holders[seq.pages[len(seq.pages)-1]] > 1
}

func pagesFor(tokens int) int { return (tokens + backend.PageTokens - 1) / backend.PageTokens }

// needed is the number of pages that extend would take.
func (p *pages) needed(seq *sequence, count int) int {
	needed := pagesFor(seq.cached+count) - len(seq.pages)
	if p.sharesOpenPage(seq) {
		needed++
	}
	return needed
}

// extend makes room for count more tokens of seq.
func (p *pages) extend(seq *sequence, count int, step *backend.Step) {
	if p.sharesOpenPage(seq) {
		open := &seq.pages[len(seq.pages)-1]
		p.holders[*open]--
		step.Copies = append(step.Copies, backend.Copy{From: *open, To: p.take()})
		*open = step.Copies[len(step.Copies)-1].To
	}
	for len(seq.pages) < pagesFor(seq.cached+count) {
		seq.pages = append(seq.pages, p.take())
	}
}
