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
	d.batch = cpukernels.Batch{Spans: step.AppendSpans(d.batch.Spans[:0], spanTokens), Pages: step.Pages}
}

func (d *device) Attend(y, q, k, v backend.Rows, a *cpukernels.Attention, pageOffset int) {
	d.pool.Attend(y.OnHost(), q.OnHost(), k.OnHost(), v.OnHost(), a, d.cache[pageOffset:], d.pageBytes, d.batch)
}

func (*device) Clear(y backend.Rows) { clear(floats(y)) }

func (d *device) MatMul(y, x backend.Rows, m backend.Matrix, pick []int32) {
	d.pool.MatMul(y.OnHost(), x.OnHost(), m.(*matrix).Matrix, pick)
}

func (d *device) Lookup(y backend.Rows, m backend.Matrix, ids []int32, firstID int) {
	d.pool.Lookup(y.OnHost(), m.(*matrix).Matrix, ids, firstID)
}

func (d *device) Moments(totals, x backend.Rows) { d.pool.Moments(floats(totals), x.OnHost()) }

func (d *device) Normalize(y, x backend.Rows, n backend.Norm) {
	d.pool.Normalize(y.OnHost(), x.OnHost(), cpukernels.Norm{
		Unit: n.Unit, WholeWidth: n.WholeWidth, Centered: n.Centered, Eps: n.Eps,
		Weight: floats(n.Weight), Bias: floats(n.Bias), Totals: floats(n.Totals),
	})
}

func (d *device) Rotate(y, x, angles backend.Rows, headSize int, interleaved bool) {
	d.pool.Rotate(y.OnHost(), x.OnHost(), floats(angles), headSize, angles.Width/2, interleaved)
}

func (d *device) Activate(y, x, times backend.Rows, fn cpukernels.Activation) {
	d.pool.Activate(y.OnHost(), x.OnHost(), times.OnHost(), fn)
}

func (d *device) Add(y, base, x backend.Rows, by float32) {
	d.pool.Add(y.OnHost(), base.OnHost(), x.OnHost(), by)
}

func (d *device) AddToRows(y backend.Rows, rows []int32, x backend.Rows, weights []float32) {
	d.pool.AddToRows(y.OnHost(), rows, x.OnHost(), weights)
}

func (d *device) Clamp(y, x backend.Rows, limit float32) { d.pool.Clamp(y.OnHost(), x.OnHost(), limit) }

func floats(x backend.Rows) []float32 { return x.OnHost().Data[:x.Extent()] }
