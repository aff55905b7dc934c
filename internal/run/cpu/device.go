// Package cpu is the backend.Device that runs on cpukernels.
package cpu

import (
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
)

// The engine's pages are the kernels' pages.
var _ = [1]struct{}{}[backend.PageTokens-cpukernels.PageTokens]

// spanTokens is the most tokens that one task of attention takes.
const spanTokens = 48

type device struct {
	pool *cpukernels.Pool

	cacheArena *cpukernels.Arena
	cache      []byte
	pageBytes  int
	step       *backend.Step
	batch      cpukernels.Batch
}

// New returns a device that computes on the pool's threads.
func New(pool *cpukernels.Pool) backend.Device { return &device{pool: pool} }

func (d *device) Kernels() string { return d.pool.Kernels() }

func (d *device) ReserveCache(pages, pageBytes int) (err error) {
	if d.cacheArena, err = cpukernels.NewArena(int64(pages) * int64(pageBytes)); err == nil {
		d.cache, d.pageBytes = d.cacheArena.Bytes(pages*pageBytes), pageBytes
	}
	return err
}

func (d *device) Close() {
	if d.cacheArena != nil {
		d.cacheArena.Close()
	}
}

// The host's view of a block is the block, and a kernel is done when it returns.
func (*device) Fetch(backend.Rows) error { return nil }
func (*device) Send(backend.Rows)        {}

func (d *device) Begin(step *backend.Step) {
	for _, c := range step.Copies {
		copy(d.cache[int(c.To)*d.pageBytes:][:d.pageBytes], d.cache[int(c.From)*d.pageBytes:])
	}
	d.step = step
	d.batch = cpukernels.Batch{Spans: step.AppendSpans(d.batch.Spans[:0], spanTokens), Pages: step.Pages}
}

func (*device) Copy(y, x backend.Rows) { copy(floats(y), floats(x)) }

func floats(x backend.Rows) []float32 { return x.OnHost().Data[:x.Extent()] }
