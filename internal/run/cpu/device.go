// Package cpu is the backend.Device that runs on cpukernels.
package cpu

import (
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
)

// spanTokens is the most tokens that one task of attention takes.
const spanTokens = 48

type device struct {
	pool  *cpukernels.Pool
	cache []cacheGroup
	step  *backend.Step
	spans []cpukernels.Span
}

// New returns a device that computes on the pool's threads.
func New(pool *cpukernels.Pool) backend.Device { return &device{pool: pool} }

func (d *device) Kernels() string { return d.pool.Kernels() }

// MaxTokens is where larger steps no longer make products faster.
func (*device) MaxTokens() int { return 2048 }

func (d *device) Close() {
	for _, group := range d.cache {
		group.arena.Close()
	}
}

// The host's view of a block is the block, and a kernel is done when it returns.
func (*device) Fetch(backend.Rows) error { return nil }
func (*device) Send(backend.Rows)        {}

func (d *device) Begin(step *backend.Step) {
	d.movePages(step)
	d.step, d.spans = step, step.AppendSpans(d.spans[:0], spanTokens)
}

func (*device) Copy(y, x backend.Rows) { copy(floats(y), floats(x)) }

func floats(x backend.Rows) []float32 { return x.OnHost().Data[:x.Extent()] }
