// Package program loads one rank's listing onto a device, runs it, and changes its weights.
package program

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

// A Rank is what a program runs on.
type Rank struct {
	// Model has to stay open for updates.
	Model  *weights.Model
	Plan   *autotp.Plan
	Device backend.Device
	Comm   *ccl.Comm
	Limits code.Limits
}

// A Program holds one rank's weights and activations.
type Program struct {
	Rank
	// running is replaced whole by a Change, between steps.
	running *executable
	step    *backend.Step
	work    backend.Work
	yielder yielder
}

// Load packs what a listing holds. It reports the bytes packed to progress, which may be nil.
func Load(rank Rank, listing *code.Listing, progress func(done, total int64)) (_ *Program, err error) {
	p := &Program{Rank: rank, running: &executable{Memory: backend.Memory{Listing: listing}}}
	defer func() {
		if rank.Model.Source.Release(); err != nil {
			p.Close()
		}
	}()
	e, total := p.running, packedBytes(rank.Model, listing.Matrices)
	e.Matrices, err = p.pack(rank.Model, listing.Matrices, false, func(done int64) {
		if rank.Model.Source.Release(); progress != nil {
			progress(done, total)
		}
	})
	if err != nil {
		return nil, err
	}
	if e.Vectors, err = p.readVectors(rank.Model, listing.Vectors); err != nil {
		return nil, err
	}
	if e.Blocks, err = p.allocate(listing); err != nil {
		return nil, err
	}
	if err = p.link(e); err != nil {
		return nil, err
	}
	return p, nil
}

// Close frees what the program has on its device.
func (p *Program) Close() { p.running.freeAllBut(&executable{}) }

// Work returns what the steps so far have cost this rank.
func (p *Program) Work() backend.Work { return p.work }

// Run computes a step. On rank 0 it returns the wanted logits, which are valid until the next step.
func (p *Program) Run(step *backend.Step) (cpukernels.Rows, error) {
	e := p.running
	p.step = step
	p.Device.Begin(step)
	for _, rotor := range e.Listing.Rotors {
		angles := e.Rows(rotor.Angles, len(step.Tokens))
		turn(angles.OnHost(), rotor.Rope, step.Runs)
		p.Device.Send(angles)
	}
	var logits backend.Rows
	err := p.runAll(e.body, len(step.Tokens))
	if err == nil && len(step.Wanted) > 0 {
		p.keepWanted()
		if err = p.runAll(e.tail, len(step.Wanted)); p.Comm.Rank() == 0 {
			logits = e.Rows(e.Listing.Logits, len(step.Wanted))
		}
	}
	if err != nil {
		return cpukernels.Rows{}, err
	}
	return logits.OnHost(), p.Device.Fetch(logits)
}

// keepWanted moves the wanted tokens' rows to the top.
func (p *Program) keepWanted() {
	for _, carried := range p.running.Listing.Carried {
		all := p.running.Rows(carried, len(p.step.Tokens))
		for to, from := range p.step.Wanted {
			if int(from) != to {
				p.Device.Copy(all.Slice(to, to+1), all.Slice(int(from), int(from)+1))
			}
		}
	}
}
