// Package cpu runs one rank's part of a plan on the CPU kernels.
package cpu

import (
	"time"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
	"github.com/cleave/cleave/internal/weights"
)

// The engine's pages are the kernels' pages.
var _ = [1]struct{}{}[backend.PageTokens-cpukernels.PageTokens]

// spanTokens is the most tokens that one task of attention takes.
const spanTokens = 48

// A Backend holds one rank's weights, activations and KV cache.
type Backend struct {
	pool   *cpukernels.Pool
	comm   *ccl.Comm
	arenas []*cpukernels.Arena

	// held, norms and adapterArena have the weights, which a Change may replace between steps.
	held         *layout
	norms        []*norm
	adapterArena *cpukernels.Arena

	// body runs for every token of a step. tail, all that follows the last operation that needs a
	// token's neighbours or position, runs only for the tokens whose logits are wanted.
	body, tail []operation
	// carried are the buffers that the tail takes over from the body.
	carried []*buffer
	logits  value
	rotors  []*rotor

	cache     []byte
	pageBytes int

	// The step in hand.
	step      *backend.Step
	count     int
	positions []int32
	batch     cpukernels.Batch

	work    backend.Work
	yielder yielder
}

type operation struct {
	kind backend.Kind
	run  func() error
}

// Load packs the rank's slices and reserves a KV cache of the given number of pages. It reports
// the bytes packed to progress, which may be nil. The model has to stay open for updates.
func Load(model *weights.Model, plan *autotp.Plan, pages int, pool *cpukernels.Pool, comm *ccl.Comm, progress func(done, total int64)) (*Backend, error) {
	b := &Backend{pool: pool, comm: comm, held: newLayout(model, plan, comm.Rank())}
	if err := b.load(b.held, pages, progress); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Backend) load(l *layout, pages int, progress func(done, total int64)) error {
	memory := l.memory()
	b.pageBytes = int(memory.Page)
	cache, err := b.newArena(memory.Page * int64(pages))
	if err != nil {
		return err
	}
	b.cache = cache.Bytes(b.pageBytes * pages)
	total := packedBytes(l.model, l.products)
	packed, err := b.pack(l.model, l.products, func(done int64) {
		if l.model.Release(); progress != nil {
			progress(done, total)
		}
	})
	if err != nil {
		return err
	}
	for i, p := range l.products {
		p.placed = packed[i]
	}
	defer l.model.Release()
	return b.compile(l)
}

func (b *Backend) newArena(size int64) (*cpukernels.Arena, error) {
	arena, err := cpukernels.NewArena(size)
	if err == nil {
		b.arenas = append(b.arenas, arena)
	}
	return arena, err
}

// Close frees the backend's memory.
func (b *Backend) Close() {
	for _, arena := range b.arenas {
		arena.Close()
	}
	if b.adapterArena != nil {
		b.adapterArena.Close()
	}
	var packed []placed
	for _, p := range b.held.products {
		packed, p.placed = append(packed, p.placed), placed{}
	}
	freeAll(packed)
}

// Work returns what the steps so far have cost this rank.
func (b *Backend) Work() backend.Work { return b.work }

// Run computes a step. On rank 0 it returns the wanted logits, which are valid until the next step.
func (b *Backend) Run(step *backend.Step) (cpukernels.Rows, error) {
	b.begin(step)
	if err := b.runAll(b.body); err != nil || len(step.Wanted) == 0 {
		return cpukernels.Rows{}, err
	}
	b.keepWanted()
	err := b.runAll(b.tail)
	return b.rows(b.logits), err
}

func (b *Backend) begin(step *backend.Step) {
	for _, c := range step.Copies {
		copy(b.cache[int(c.To)*b.pageBytes:][:b.pageBytes], b.cache[int(c.From)*b.pageBytes:])
	}
	b.step, b.count, b.positions = step, len(step.Tokens), b.positions[:0]
	b.batch = cpukernels.Batch{Spans: b.batch.Spans[:0], Pages: step.Pages}
	for _, run := range step.Runs {
		for i := range run.Count {
			if i%spanTokens == 0 {
				span := cpukernels.Span{Row: int32(len(b.positions)), Count: min(spanTokens, run.Count-i), Position: run.Position + i, Pages: run.Pages}
				b.batch.Spans = append(b.batch.Spans, span)
			}
			b.positions = append(b.positions, run.Position+i)
		}
	}
	for _, r := range b.rotors {
		r.turnTo(step.Runs)
	}
}

func (b *Backend) runAll(operations []operation) error {
	start, before := time.Now(), time.Duration(0)
	for _, op := range operations {
		if err := op.run(); err != nil {
			return err
		}
		elapsed := time.Since(start)
		b.work.Time[op.kind] += elapsed - before
		b.yielder.after(elapsed - before)
		before = elapsed
	}
	return nil
}

func (b *Backend) keepWanted() {
	for _, buf := range b.carried {
		for to, from := range b.step.Wanted {
			if int(from) != to {
				copy(buf.data[to*buf.stride:][:buf.stride], buf.data[int(from)*buf.stride:])
			}
		}
	}
	b.count = len(b.step.Wanted)
}

// multiply is a product that counts toward the rank's work.
func (b *Backend) multiply(y, x cpukernels.Rows, p *product, pick []int32) {
	b.pool.MatMul(y, x, p.packed, pick)
	if p.detour != nil {
		p.detour.addTo(b.pool, y, x, pick)
	}
	b.work.WeightBytes += p.packed.Bytes()
	b.work.Operations += 2 * int64(y.Count) * int64(y.Width) * int64(x.Width)
}
