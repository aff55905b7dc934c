// Package rendezvous is the channel on which a job's ranks meet, agree on how to run, and watch
// each other. It is a star around rank 0, and carries no tensors.
package rendezvous

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"
)

var (
	// ErrClosed is the cause of a group that rank 0 ended in good order.
	ErrClosed = errors.New("rank 0 has closed the job")
	// ErrSilent marks the cause on the rank that timed a peer out.
	ErrSilent = errors.New("it is stopped, or its link is cut")
)

// A Peer is a rank as the others know it.
type Peer struct {
	Rank, Process int
	// Host is for messages. Ranks with one Domain can share memory; those with one Kernel share CPUs.
	Host, Domain, Kernel string
	// Address is the rank's own on the network between the hosts, if the job has one.
	Address string
}

func (p Peer) String() string { return fmt.Sprintf("rank %d on %s", p.Rank, p.Host) }

// A Group is one rank's hold on a job. Exchange, ShareFile, Ring and AwaitRing belong to one
// goroutine at a time; any goroutine may call the rest.
type Group struct {
	// Peers is by rank, and Self is among them.
	Peers []Peer
	Self  Peer

	config Config
	ended  context.Context
	end    context.CancelCauseFunc
	// links has rank 0's links to ranks 1 and up, or another rank's one link.
	links   []*peerLink
	running sync.WaitGroup
}

// Context ends with the group. Its cause is ErrClosed, or names a rank and what became of it.
func (g *Group) Context() context.Context { return g.ended }

// Err returns the cause with which the group ended, or nil.
func (g *Group) Err() error { return context.Cause(g.ended) }

// End ends the group on every rank, unless it has ended. Only rank 0 may give ErrClosed.
func (g *Group) End(cause error) { g.end(cause) }

// Wait returns once the peers know that the group has ended, or have had their time to learn it.
func (g *Group) Wait() { g.running.Wait() }

// Hosts lists the ranks of each host, both in the order of their numbers.
func (g *Group) Hosts() [][]int {
	var hosts [][]int
	index := map[string]int{}
	for rank, peer := range g.Peers {
		if _, seen := index[peer.Domain]; !seen {
			index[peer.Domain], hosts = len(hosts), append(hosts, nil)
		}
		hosts[index[peer.Domain]] = append(hosts[index[peer.Domain]], rank)
	}
	return hosts
}

// Local lists the ranks of this rank's host.
func (g *Group) Local() []int {
	var ranks []int
	for rank, peer := range g.Peers {
		if peer.Domain == g.Self.Domain {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// Exchange gives every rank every rank's value. It waits for as long as the ranks stay alive.
func Exchange[T any](g *Group, own T) ([]T, error) {
	values := []T{own}
	if g.Self.Rank != 0 {
		g.links[0].send(own)
		err := g.receive(g.links[0], &values)
		if err == nil && len(values) != g.config.Size {
			err = fmt.Errorf("rank 0 sent %d values for %d ranks", len(values), g.config.Size)
		}
		return values, err
	}
	for _, l := range g.links {
		var value T
		if err := g.receive(l, &value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	for _, l := range g.links {
		l.send(values)
	}
	return values, nil
}

// Ring, on rank 0, lets one AwaitRing of the given rank return.
func (g *Group) Ring(rank int) { g.links[rank-1].send(true) }

// AwaitRing sleeps until rank 0 rings or the group ends.
func (g *Group) AwaitRing() error { return g.receive(g.links[0], new(bool)) }

func (g *Group) receive(l *peerLink, value any) error {
	select {
	case <-g.ended.Done():
		return g.Err()
	case data := <-l.inbox:
		if err := json.Unmarshal(data, value); err != nil {
			return fmt.Errorf("%v is out of step: %w", l.peer, err)
		}
		return nil
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
