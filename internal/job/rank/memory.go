package rank

import (
	"fmt"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/job/rendezvous"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/cache"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/cuda"
)

// A demand is the bytes of a rank's weights, and of one page of each group of its cache.
type demand struct {
	Weights int64
	Pages   []int64
}

func (d demand) plus(other demand) demand {
	sum := demand{d.Weights + other.Weights, slices.Clone(other.Pages)}
	for group, bytes := range d.Pages {
		sum.Pages[group] += bytes
	}
	return sum
}

func (d demand) least() int64 {
	bytes := d.Weights
	for _, page := range d.Pages {
		bytes += page
	}
	return bytes
}

// A budget is what a rank needs, and what it found free before any rank began to load.
type budget struct {
	Need  demand
	Rooms []room
}

// A room is a host's, a NUMA node's or a GPU's memory. The ranks of a host that give it one name share it.
type room struct {
	Name              string
	Free              int64
	LimitedBy, Advice string
}

// pagesBeside returns how many pages of each group would fit alone beside the weights that the ranks
// are about to pack. They are only reserved: a page takes memory when a sequence first reaches it.
func (m *member) pagesBeside(need demand) ([]int, error) {
	own := budget{Need: need}
	if m.gpu != nil {
		free, err := m.gpu.FreeMemory()
		if err != nil {
			return nil, err
		}
		own.Rooms = []room{{m.gpu.UUID, free, m.gpu.String(), "; " + cuda.MemoryAdvice}}
	} else {
		if m.model.Format() == cpukernels.BF16 {
			own.Need.Weights = own.Need.Weights / 4 * 3
		}
		for _, node := range slices.Compact([]int{-1, m.places[m.Rank()].Node}) { // -1 is the whole host
			r := room{Name: fmt.Sprint("node ", node)}
			r.Free, r.LimitedBy = m.machine.FreeMemory(node)
			own.Rooms = append(own.Rooms, r)
		}
	}
	budgets, err := rendezvous.Exchange(m.group, own)
	if err != nil {
		return nil, err
	}
	return fitPages(budgets, m.group.Peers, m.model.DType())
}

// fitPages holds the ranks to the rooms that they share.
func fitPages(budgets []budget, peers []rendezvous.Peer, dtype string) ([]int, error) {
	const (
		cacheShare = 0.8
		maxPages   = 1 << 16
		maxBytes   = 1 << 40
	)
	type place struct{ host, room string }
	needs := map[place]demand{}
	for rank, b := range budgets {
		for _, r := range b.Rooms {
			p := place{peers[rank].Domain, r.Name}
			needs[p] = needs[p].plus(b.Need)
		}
	}
	pages := slices.Repeat([]int{maxPages}, len(budgets[0].Need.Pages))
	for rank, b := range budgets {
		for _, r := range b.Rooms {
			need := needs[place{peers[rank].Domain, r.Name}]
			if need.least() > r.Free {
				return nil, fmt.Errorf("%w: the model needs %d bytes in %s and %s has %d free (%v)%s", backend.ErrMemory, need.least(), dtype, r.LimitedBy, r.Free, peers[rank], r.Advice)
			}
			for group, bytes := range need.Pages {
				fit := int64(cacheShare*float64(min(r.Free-need.Weights, maxBytes))) / max(bytes, 1)
				pages[group] = max(min(pages[group], int(fit)), 1)
			}
		}
	}
	return pages, nil
}

func (m *member) reserveCache(groups []code.CacheGroup, pages []int) error {
	for _, node := range m.model.Graph.Nodes {
		if length := node.Declare().State.VoidAfter; length > 0 && !slices.Contains(m.cache.VoidAfter, length) {
			m.cache.VoidAfter = append(m.cache.VoidAfter, length)
		}
	}
	for i, group := range groups {
		if err := m.device.ReserveCache(pages[i], group.PageBytes); err != nil {
			return err
		}
		m.cache.Groups = append(m.cache.Groups, cache.Group{State: group.State, Pages: pages[i]})
	}
	return nil
}
