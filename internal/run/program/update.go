package program

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
)

// A Change is new weights beside the running ones. Nothing is different until Commit, which cannot
// fail. It has to be closed, committed or not.
type Change interface {
	// Bytes is the most memory that Prepare takes.
	Bytes() int64
	Prepare() error
	Commit()
	Close()
}

// An update packs again the products that depend on a replaced tensor.
type update struct {
	*Program
	source *weights.Update
	stale  []*product
	packed []backend.Matrix
	norms  map[*norm]vectors
}

// OpenUpdate returns the change to the weights in a checkpoint folder.
func (b *Program) OpenUpdate(dir string) (Change, error) {
	source, err := b.held.model.OpenUpdate(dir)
	if err != nil {
		return nil, err
	}
	u := &update{Program: b, source: source, norms: map[*norm]vectors{}}
	for _, p := range b.held.products {
		if source.Changes(p.sources(source.Model)) {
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

func (u *update) Bytes() int64 { return packedBytes(u.source.Model, u.stale) }

func (u *update) Prepare() (err error) {
	var entangled []autotp.Slice
	for _, p := range u.stale {
		sources := p.sources(u.source.Model)
		if err := u.source.RequireIntact(sources); err != nil {
			return err
		}
		if slices.ContainsFunc(sources, func(s autotp.Slice) bool { return s.Tensor != sources[0].Tensor }) {
			entangled = append(entangled, sources...)
		}
	}
	for _, n := range u.Program.norms {
		if u.norms[n], err = u.readVectors(u.source.Model, n.sources, u.source.Changes); err != nil {
			return err
		}
	}
	if u.packed, err = u.pack(u.source.Model, u.stale, true, func(int64) { u.source.Release() }); err != nil {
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
