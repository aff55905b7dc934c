package rank

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/cpu"
	"github.com/cleave/cleave/internal/rendezvous"
)

// ErrMemory marks a model that does not fit.
var ErrMemory = errors.New("not enough memory")

// A budget is what a rank needs, and what it found free before any rank began to load.
type budget struct {
	Need cpu.Memory
	// Node is -1 for a rank that is not bound to one.
	Node           int
	OnHost, OnNode room
}

type room struct {
	Free      int64
	LimitedBy string
}

// pagesBeside returns how many pages of KV cache fit beside the weights that the ranks are about to
// pack. They are only reserved: a page takes memory when a sequence first reaches it.
func (m *member) pagesBeside(need cpu.Memory) (int, error) {
	own := budget{Need: need, Node: m.places[m.Rank()].Node}
	if m.model.Format() == cpukernels.BF16 {
		own.Need.Weights = own.Need.Weights / 4 * 3
	}
	own.OnHost.Free, own.OnHost.LimitedBy = m.machine.FreeMemory(-1)
	own.OnNode.Free, own.OnNode.LimitedBy = m.machine.FreeMemory(own.Node)
	budgets, err := rendezvous.Exchange(m.group, own)
	if err != nil {
		return 0, err
	}
	return fitPages(budgets, m.group.Peers, m.model.DType())
}

// fitPages holds the ranks of each host, and of each NUMA node, to the memory that they share.
func fitPages(budgets []budget, peers []rendezvous.Peer, dtype string) (int, error) {
	const (
		cacheShare = 0.8
		maxPages   = 1 << 16
		maxBytes   = 1 << 40
	)
	type pool struct {
		host string
		node int
	}
	needs := map[pool]cpu.Memory{}
	add := func(p pool, need cpu.Memory) {
		needs[p] = cpu.Memory{Weights: needs[p].Weights + need.Weights, Page: needs[p].Page + need.Page}
	}
	for rank, b := range budgets {
		if add(pool{peers[rank].Domain, -1}, b.Need); b.Node >= 0 {
			add(pool{peers[rank].Domain, b.Node}, b.Need)
		}
	}
	pages := int64(maxPages)
	fit := func(peer rendezvous.Peer, node int, r room) error {
		need := needs[pool{peer.Domain, node}]
		if need.Weights+need.Page > r.Free {
			return fmt.Errorf("%w: the model needs %d bytes in %s and %s has %d free (%v)", ErrMemory, need.Weights+need.Page, dtype, r.LimitedBy, r.Free, peer)
		}
		pages = min(pages, int64(cacheShare*float64(min(r.Free-need.Weights, maxBytes)))/max(need.Page, 1))
		return nil
	}
	for rank, b := range budgets {
		if err := cmp.Or(fit(peers[rank], -1, b.OnHost), fit(peers[rank], b.Node, b.OnNode)); err != nil {
			return 0, err
		}
	}
	return int(max(pages, 1)), nil
}
