// Package ccl has the collectives that join ranks: all-reduce, all-gather and broadcast, over
// shared memory (JoinSegment), over oneCCL (JoinOneCCL), or over both (JoinHosts).
//
// Every rank makes the same calls in the same order, from one goroutine at a time. Once a rank
// aborts, every pending and later call fails with the cause, there and on the ranks it shares memory with.
package ccl

import (
	"errors"
	"fmt"
)

// ErrClosed is the error of a collective after a rank closed its Comm.
var ErrClosed = errors.New("the ranks have been closed")

// A transport carries collectives whose arguments have been checked.
type transport interface {
	allReduce(x []float32) error
	allGather(g Gather) error
	broadcast(data []byte, root int) error
	abort(cause error)
	err() error
	close() error
}

// A Comm is one rank's end of a group.
type Comm struct {
	rank, size int
	transport  transport
}

// Rank is this rank's number, from 0.
func (c *Comm) Rank() int { return c.rank }

// Size is the number of ranks.
func (c *Comm) Size() int { return c.size }

// AllReduce replaces x by its sum over the ranks. Every rank gets the same bits.
func (c *Comm) AllReduce(x []float32) error {
	if c.size == 1 || len(x) == 0 {
		return c.Err()
	}
	return c.transport.allReduce(x)
}

// A Gather joins the ranks' columns of a matrix, in rank order.
type Gather struct {
	// To receives Rows rows of all the columns. A rank that does not need them leaves it nil.
	To []float32
	// From has this rank's columns, in rows that start Stride floats apart.
	From         []float32
	Rows, Stride int
	// Widths has each rank's number of columns.
	Widths []int
	// ToFirst, if all ranks set it, says that only rank 0 has a To. That saves traffic between hosts.
	ToFirst bool
}

// AllGather carries out g.
func (c *Comm) AllGather(g Gather) error {
	if len(g.Widths) != c.size {
		return fmt.Errorf("all-gather on rank %d: %d widths for %d ranks", c.rank, len(g.Widths), c.size)
	}
	for rank, width := range g.Widths {
		if width < 0 {
			return fmt.Errorf("all-gather on rank %d: rank %d has a width of %d", c.rank, rank, width)
		}
	}
	if g.ToFirst && g.To != nil && c.rank != 0 {
		return fmt.Errorf("all-gather on rank %d: only rank 0 gets the result", c.rank)
	}
	total := sum(g.Widths)
	if g.Rows <= 0 || total == 0 {
		return c.Err()
	}
	own := g.Widths[c.rank]
	if own > 0 && (g.Stride < own || len(g.From) < (g.Rows-1)*g.Stride+own) || g.To != nil && len(g.To) < g.Rows*total {
		return fmt.Errorf("all-gather on rank %d: the buffers are shorter than %d rows", c.rank, g.Rows)
	}
	return c.transport.allGather(g)
}

// Broadcast copies root's data to every other rank's, which has the same length.
func (c *Comm) Broadcast(data []byte, root int) error {
	if root < 0 || root >= c.size {
		return fmt.Errorf("broadcast on rank %d: no rank %d among %d", c.rank, root, c.size)
	}
	if c.size == 1 || len(data) == 0 {
		return c.Err()
	}
	return c.transport.broadcast(data, root)
}

// Abort fails the group. The first cause is kept. Any goroutine may call it, at any time.
func (c *Comm) Abort(cause error) { c.transport.abort(cause) }

// Err returns the cause with which the group failed, or nil. Any goroutine may call it.
func (c *Comm) Err() error { return c.transport.err() }

// Close aborts the group with ErrClosed and frees this rank's end. No collective may be running on it.
func (c *Comm) Close() error {
	c.Abort(ErrClosed)
	return c.transport.close()
}

func sum(widths []int) (total int) {
	for _, width := range widths {
		total += width
	}
	return total
}

// copyColumns copies the first width columns of a matrix.
func copyColumns(to []float32, toStride int, from []float32, fromStride, rows, width int) {
	for row := 0; row < rows && width > 0; row++ {
		copy(to[row*toStride:][:width], from[row*fromStride:])
	}
}
