package ccl

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// JoinHosts returns one rank's end of a group that spans hosts, with one rank of each on the network.
// hosts lists each host's ranks. local is the group of this rank's host, in that order. network is
// the group of each host's first rank, and nil on the others. The result owns both.
func JoinHosts(hosts [][]int, rank int, local, network *Comm) (*Comm, error) {
	all := slices.Sorted(slices.Values(slices.Concat(hosts...)))
	own := slices.IndexFunc(hosts, func(ranks []int) bool { return slices.Contains(ranks, rank) })
	fits := own >= 0 && local.size == len(hosts[own]) && hosts[own][local.rank] == rank && (network != nil) == (local.rank == 0)
	for i, listed := range all {
		fits = fits && listed == i
	}
	if !fits || network != nil && (network.size != len(hosts) || network.rank != own) {
		return nil, fmt.Errorf("rank %d: its groups do not match the hosts %v", rank, hosts)
	}
	return &Comm{rank: rank, size: len(all), transport: &tiers{hosts: hosts, own: own, local: local, network: network}}, nil
}

// tiers runs a collective within each host, then between the hosts, and hands the result round.
type tiers struct {
	hosts          [][]int
	own            int
	local, network *Comm

	// Scratch memory of allGather.
	localWidths, hostWidths, starts []int
	ofHost, ofAll                   []float32
}

func asBytes(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}

// relay makes a failure on the network known to the ranks that wait for this one.
func (t *tiers) relay(err error) error {
	if err != nil {
		t.local.Abort(err)
	}
	return err
}

func (t *tiers) allReduce(x []float32) error {
	err := t.local.AllReduce(x)
	if err == nil && t.network != nil {
		err = t.relay(t.network.AllReduce(x))
	}
	if err != nil {
		return err
	}
	return t.local.Broadcast(asBytes(x), 0)
}

func (t *tiers) allGather(g Gather) error {
	total := t.measure(g.Widths)
	hostWidth := t.hostWidths[t.own]
	// Where rank 0 is also the network's first, nobody else has to see the result.
	toFirst := g.ToFirst && t.hosts[0][0] == 0
	var all []float32
	if !toFirst || t.own == 0 && t.network != nil {
		t.ofAll = slices.Grow(t.ofAll[:0], g.Rows*total)[:g.Rows*total]
		all = t.ofAll
	}
	if t.network != nil {
		t.ofHost = slices.Grow(t.ofHost[:0], g.Rows*hostWidth)[:g.Rows*hostWidth]
	}
	err := t.local.AllGather(Gather{To: t.ofHost, From: g.From, Rows: g.Rows, Stride: g.Stride, Widths: t.localWidths})
	if err == nil && t.network != nil {
		err = t.relay(t.network.AllGather(Gather{To: all, From: t.ofHost, Rows: g.Rows, Stride: hostWidth, Widths: t.hostWidths, ToFirst: toFirst}))
	}
	if err == nil && !toFirst {
		err = t.local.Broadcast(asBytes(all), 0)
	}
	if err != nil || g.To == nil {
		return err
	}
	// The columns are in the order of the hosts, and a launcher may deal ranks out in any order.
	column := 0
	for _, ranks := range t.hosts {
		for _, rank := range ranks {
			copyColumns(g.To[t.starts[rank]:], total, all[column:], total, g.Rows, g.Widths[rank])
			column += g.Widths[rank]
		}
	}
	return nil
}

// measure fills in the widths of this host's ranks and of the hosts, and each rank's first column.
func (t *tiers) measure(widths []int) (total int) {
	t.localWidths, t.hostWidths, t.starts = t.localWidths[:0], t.hostWidths[:0], t.starts[:0]
	for host, ranks := range t.hosts {
		t.hostWidths = append(t.hostWidths, 0)
		for _, rank := range ranks {
			if t.hostWidths[host] += widths[rank]; host == t.own {
				t.localWidths = append(t.localWidths, widths[rank])
			}
		}
	}
	for _, width := range widths {
		t.starts, total = append(t.starts, total), total+width
	}
	return total
}

func (t *tiers) broadcast(data []byte, root int) (err error) {
	host := slices.IndexFunc(t.hosts, func(ranks []int) bool { return slices.Contains(ranks, root) })
	if host == t.own {
		err = t.local.Broadcast(data, slices.Index(t.hosts[host], root))
	}
	if err == nil && t.network != nil {
		err = t.relay(t.network.Broadcast(data, host))
	}
	if err == nil && host != t.own {
		err = t.local.Broadcast(data, 0)
	}
	return err
}

func (t *tiers) abort(cause error) {
	if t.local.Abort(cause); t.network != nil {
		t.network.Abort(cause)
	}
}

func (t *tiers) err() error { return t.local.Err() }

func (t *tiers) close() error {
	if t.network == nil {
		return t.local.Close()
	}
	return errors.Join(t.local.Close(), t.network.Close())
}
