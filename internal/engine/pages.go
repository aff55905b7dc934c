package engine

import (
	"slices"

	"github.com/cleave/cleave/internal/backend"
)

// A sequence is tokens and the pages that cache them.
type sequence struct {
	tokens []int
	// cached tokens have their keys and values in pages.
	cached int
	pages  []int32
	// wanted is the first token whose logits have yet to be consumed. At len(tokens) the sequence rests.
	wanted int
	// length is the length for which the cached positions were encoded.
	length int
}

// pages counts the sequences that hold each page of the KV cache. Beams share the pages of their
// common past, and a shared page is copied before it is written.
type pages struct {
	limit   int
	holders []int32
	// free is a stack, so that memory which has been touched is used again first.
	free []int32
}

func (p *pages) available() int { return len(p.free) + p.limit - len(p.holders) }

func (p *pages) take() int32 {
	if len(p.free) == 0 {
		p.holders = append(p.holders, 1)
		return int32(len(p.holders) - 1)
	}
	page := p.free[len(p.free)-1]
	p.free, p.holders[page] = p.free[:len(p.free)-1], 1
	return page
}

// release empties a sequence's cache. Its tokens stay, so it can be computed again.
func (p *pages) release(seq *sequence) {
	for _, page := range seq.pages {
		if p.holders[page]--; p.holders[page] == 0 {
			p.free = append(p.free, page)
		}
	}
	seq.pages, seq.cached = seq.pages[:0], 0
}

// fork returns a sequence that continues seq with one more token.
func (p *pages) fork(seq *sequence, token int) *sequence {
	for _, page := range seq.pages {
		p.holders[page]++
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
