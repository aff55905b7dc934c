package program

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
)

// A Change is new weights beside the running ones. Nothing is different until Commit, which cannot
// fail. It has to be closed, committed or not.
type Change interface {
	// Digest tells the change from another one under the same path on another host.
	Digest() string
	// Bytes is the most memory that Prepare takes.
	Bytes() int64
	Prepare() error
	Commit()
	Close()
}

// An update packs again the products that depend on a replaced tensor.
type update struct {
	*Program
	source *source.Update
	model  *weights.Model
	stale  []*product
	packed []backend.Matrix
	norms  map[*norm]vectors
}

// OpenUpdate returns the change to the weights in a checkpoint folder.
func (b *Program) OpenUpdate(dir string) (Change, error) {
	opened, err := b.held.model.Source.OpenUpdate(dir)
	if err != nil {
		return nil, err
	}
	u := &update{Program: b, source: opened, model: b.held.model.After(opened), norms: map[*norm]vectors{}}
	for _, p := range b.held.products {
		if opened.Changes(p.sources(u.model)) {
			u.stale = append(u.stale, p)
		}
	}
	return u, nil
}

// sources returns all that packing the product reads.
func (p *product) sources(model *weights.Model) []autotp.Slice {
	sources := slices.Concat(p.Parts, model.ImportanceSources(p.Matrix))
	for _, bias := range p.biases {
		if bias != nil {
			sources = append(sources, *bias)
		}
	}
	return sources
}

func (u *update) Digest() string { return u.source.Digest() }

func (u *update) Bytes() int64 { return packedBytes(u.model, u.stale) }

func (u *update) Prepare() (err error) {
	var entangled []autotp.Slice
	for _, p := range u.stale {
		sources := p.sources(u.model)
		if err := u.source.RequireIntact(sources); err != nil {
			return err
		}
		if slices.ContainsFunc(sources, func(s autotp.Slice) bool { return s.Tensor != sources[0].Tensor }) {
			entangled = append(entangled, sources...)
		}
	}
	for _, n := range u.Program.norms {
		if u.norms[n], err = u.readVectors(u.model, n.sources, u.source.Changes); err != nil {
			return err
		}
	}
	if u.packed, err = u.pack(u.model, u.stale, true, func(int64) { u.source.Release() }); err != nil {
		return err
	}
	return u.source.Keep(entangled)
}

func (u *update) Commit() {
	for i, p := range u.stale {
		p.packed, u.packed[i] = u.packed[i], p.packed
	}
	for n, fresh := range u.norms {
		for name := range fresh {
			n.vectors[name], fresh[name] = fresh[name], n.vectors[name]
		}
	}
	u.source.Commit()
}

func (u *update) Close() {
	free(u.packed...)
	for _, vectors := range u.norms {
		vectors.free()
	}
	u.source.Close()
}
