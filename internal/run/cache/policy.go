package cache

import (
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/models/graph"
)

// A policy says which of a sequence's pages a group needs. Page i stands for the tokens from
// i·PageTokens on under every policy.
type policy interface {
	// first is the earliest page that the token at a position reads.
	first(position int) int
	// firstWritten is the earliest new page that a run which ends before a position has to fill.
	firstWritten(end int) int
	// rewinds reports whether a page still serves once its last tokens are taken back.
	rewinds() bool
	// reach is the number of passed pages that are worth keeping at a place where prompts may part.
	reach() int
}

func policyOf(state graph.State) policy {
	if state.Keeps == graph.KeepsSummary {
		return summary{}
	}
	return entries{state.Window}
}

// entries has one for each token. With a window, the pages that it has passed are given back.
type entries struct{ window int }

func (e entries) first(position int) int {
	if e.window == 0 {
		return 0
	}
	return max(position+1-e.window, 0) / backend.PageTokens
}

func (entries) firstWritten(int) int { return 0 }
func (entries) rewinds() bool        { return true }
func (e entries) reach() int         { return max(pagesFor(e.window), 16) }

// summary has a state of fixed size. A page holds it as it was after the page's latest token, so a
// full page is a snapshot. A run leaves only the last ones.
type summary struct{}

// rewritten is how many of a prompt's last tokens the next turn of a conversation may have otherwise.
const rewritten = 16

func (summary) first(position int) int   { return max(position-1, 0) / backend.PageTokens }
func (summary) firstWritten(end int) int { return pagesFor(end-rewritten) - 2 }
func (summary) rewinds() bool            { return false }
func (summary) reach() int               { return 1 }

func pagesFor(tokens int) int { return (tokens + backend.PageTokens - 1) / backend.PageTokens }
