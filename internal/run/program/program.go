// Package program compiles one rank's part of a plan to the kernels of a device, and runs it.
package program

import (
	"slices"
	"time"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
)

// A Program holds one rank's weights and activations.
type Program struct {
	device backend.Device
	comm   *ccl.Comm
	// buffers have the activations, and tables the rotors' angles.
	buffers, tables buffers

	// held, norms and adapterScratch have the weights, which a Change may replace between steps.
	held           *layout
	norms          []*norm
	adapterScratch buffers

	// body runs for every token of a step. tail, all that follows the last operation that needs a
	// token's neighbours or position, runs only for the tokens whose logits are wanted.
	body, tail []operation
	// carried are the buffers that the tail takes over from the body.
	carried []*buffer
	logits  value
	rotors  []*rotor

	// The step in hand.
	step      *backend.Step
	count     int
	positions []int32

	work    backend.Work
	yielder yielder
}

type operation struct {
	kind backend.Kind
	run  func() error
}

// Load packs the rank's slices. It reports the bytes packed to progress, which may be nil. The
// model has to stay open for updates.
func Load(model *weights.Model, plan *autotp.Plan, device backend.Device, comm *ccl.Comm, progress func(done, total int64)) (*Program, error) {
	b := &Program{device: device, comm: comm, held: newLayout(model, plan, comm.Rank())}
	if err := b.load(b.held, progress); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Program) load(l *layout, progress func(done, total int64)) error {
	total := packedBytes(l.model, l.products)
	packed, err := b.pack(l.model, l.products, false, func(done int64) {
		if l.model.Source.Release(); progress != nil {
			progress(done, total)
		}
	})
	if err != nil {
		return err
	}
	for i, p := range l.products {
		p.packed = packed[i]
	}
	defer l.model.Source.Release()
	return b.compile(l)
}

// Close frees what the program has on its device.
func (b *Program) Close() {
	slices.Concat(b.buffers, b.tables, b.adapterScratch).free()
	for _, n := range b.norms {
		n.vectors.free()
	}
	for _, p := range b.held.products {
		free(p.packed)
		p.detour.free()
	}
}

// Work returns what the steps so far have cost this rank.
func (b *Program) Work() backend.Work { return b.work }

// Run computes a step. On rank 0 it returns the wanted logits, which are valid until the next step.
func (b *Program) Run(step *backend.Step) (cpukernels.Rows, error) {
	b.begin(step)
	var logits backend.Rows
	err := b.runAll(b.body)
	if err == nil && len(step.Wanted) > 0 {
		b.keepWanted()
		if err = b.runAll(b.tail); b.comm.Rank() == 0 {
			logits = b.rows(b.logits)
		}
	}
	if err != nil {
		return cpukernels.Rows{}, err
	}
	return logits.OnHost(), b.device.Fetch(logits)
}

func (b *Program) begin(step *backend.Step) {
	b.device.Begin(step)
	b.step, b.count, b.positions = step, len(step.Tokens), b.positions[:0]
	for _, run := range step.Runs {
		for i := range run.Count {
			b.positions = append(b.positions, run.Position+i)
		}
	}
	for _, r := range b.rotors {
		r.turnTo(step.Runs)
		b.device.Send(b.rows(r.angles))
	}
}

func (b *Program) runAll(operations []operation) error {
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

func (b *Program) keepWanted() {
	for _, buf := range b.carried {
		all := value{buf, 0, buf.stride}
		for to, from := range b.step.Wanted {
			if int(from) != to {
				b.copy(all.fromRow(to).rows(1), all.fromRow(int(from)).rows(1))
			}
		}
	}
	b.count = len(b.step.Wanted)
}

func (b *Program) copy(to, from backend.Rows) { b.device.Add(to, backend.Rows{}, from, 1) }

// multiply is a product that counts toward the rank's work.
func (b *Program) multiply(y, x backend.Rows, p *product, pick []int32) {
	b.device.MatMul(y, x, p.packed, pick)
	if p.detour != nil {
		p.detour.addTo(b.device, y, x, pick)
	}
	b.work.WeightBytes += p.packed.Bytes()
	b.work.Operations += 2 * int64(y.Count) * int64(y.Width) * int64(x.Width)
}
