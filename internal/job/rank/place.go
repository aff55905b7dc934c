package rank

import (
	"cmp"
	"slices"
	"time"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/job/rendezvous"
	"github.com/cleave/cleave/internal/job/topology"
)

// A Place is where a rank runs.
type Place struct {
	topology.Share
	Threads int
}

// placesOn divides a machine among ranks. With 0 threads, each has one for every core of its share.
func placesOn(machine *topology.Machine, ranks, threads int) []Place {
	var places []Place
	for _, share := range machine.Split(ranks) {
		place := Place{share, max(threads, 0)}
		if place.Threads == 0 {
			place.Threads = len(share.CPUs)
		}
		if extra := place.Threads - len(share.CPUs); extra > 0 {
			place.CPUs = append(append([]int{}, share.CPUs...), share.Siblings[:min(extra, len(share.Siblings))]...)
		}
		place.Crowded = share.Crowded || place.Threads > len(place.CPUs)
		places = append(places, place)
	}
	return places
}

// Preview returns the places that ranks would have on this machine. With 0 ranks, it takes the default.
func Preview(ranks, threads int, device string) ([]Place, error) {
	machine, err := topology.Read()
	if err != nil {
		return nil, err
	}
	return placesOn(machine, cmp.Or(ranks, defaultRanks(machine, device)), threads), nil
}

// spin is how long a waiting thread polls. Waking a sleeper costs tens of microseconds, which a
// thread with a core of its own should not pay between two steps.
func (p Place) spin() time.Duration {
	if p.Crowded {
		return 0
	}
	return 2 * time.Millisecond
}

// StartPool binds the calling thread, which has to be locked and to end with the pool, and starts the rest.
func (p Place) StartPool(kernels string, warn func(string)) (*cpukernels.Pool, error) {
	if err := topology.BindThreadMemory(p.Node); err != nil {
		warn(err.Error())
	}
	options := cpukernels.Options{Kernels: kernels, Threads: p.Threads, Spin: p.spin(), Warn: warn}
	// With cores to spare, the system's scheduler knows better which are free.
	own := p.CPUs
	if p.Threads == len(p.CPUs) {
		options.CPUs, own = p.CPUs, p.CPUs[:1]
	}
	if err := topology.PinThread(own); err != nil {
		warn(err.Error())
	}
	return cpukernels.New(options)
}

// place decides where every rank runs.
func (m *member) place(threads int) (*topology.Machine, error) {
	machine, err := topology.Read()
	if err != nil {
		return nil, err
	}
	masks, err := rendezvous.Exchange(m.group, topology.FormatList(machine.CPUs()))
	if err != nil {
		return nil, err
	}
	sharers := []int{m.Rank()}
	if !m.launched.Bound {
		sharers = sharingMask(m.group.Local(), masks, m.Rank())
	}
	own := placesOn(machine, len(sharers), threads)[slices.Index(sharers, m.Rank())]
	own.Crowded = own.Crowded || m.launched.Crowded
	if m.places, err = rendezvous.Exchange(m.group, own); err != nil {
		return nil, err
	}
	markCrowded(m.places, m.group.Peers)
	return machine, nil
}

// sharingMask lists the local ranks that may use the same CPUs as the given one, and so divide
// them. That is the whole host, or a socket or a core to which a launcher bound them.
func sharingMask(local []int, masks []string, rank int) []int {
	return slices.DeleteFunc(local, func(other int) bool { return masks[other] != masks[rank] })
}

// markCrowded finds ranks that ended up on one CPU, as under masks that overlap, or in containers
// that look like separate hosts.
func markCrowded(places []Place, peers []rendezvous.Peer) {
	type cpu struct {
		kernel string
		number int
	}
	users := map[cpu]int{}
	for rank, place := range places {
		for _, number := range place.CPUs {
			key := cpu{peers[rank].Kernel, number}
			if other, taken := users[key]; taken {
				places[rank].Crowded, places[other].Crowded = true, true
			}
			users[key] = rank
		}
	}
}
