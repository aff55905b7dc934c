package ccl_test

import (
	"errors"
	"testing"

	"github.com/cleave/cleave/ccl"
)

// overHosts lets shared memory stand in for the network.
func overHosts(t *testing.T, hosts order) (comms, network []*ccl.Comm) {
	network = group(t, len(hosts), 0)
	for host, ranks := range hosts {
		for i, local := range group(t, len(ranks), 0) {
			var between *ccl.Comm
			if i == 0 {
				between = network[host]
			}
			comm, err := ccl.JoinHosts(hosts, ranks[i], local, between)
			if err != nil {
				t.Fatal(err)
			}
			comms = append(comms, comm)
		}
	}
	return comms, network
}

func TestHostsOfAnyShape(t *testing.T) {
	for _, hosts := range []order{{{0, 1}, {2, 3}}, {{0}, {1, 2}}, {{0, 3, 5}, {1}, {2, 4}}} {
		comms, _ := overHosts(t, hosts)
		onEveryRank(t, comms, func(c *ccl.Comm) error { return smallAndLarge(c, hosts, 300) })
	}
}

func TestNetworkFailureReachesRanksOffTheNetwork(t *testing.T) {
	comms, network := overHosts(t, order{{0, 1}, {2, 3}})
	network[0].Abort(errors.New("the link is cut"))
	onEveryRank(t, comms, func(c *ccl.Comm) error {
		if err := c.AllReduce([]float32{1}); err == nil || err.Error() != "the link is cut" {
			t.Errorf("rank %d: got %v", c.Rank(), err)
		}
		return nil
	})
}

func TestGroupsThatDoNotMatchTheHostsAreRefused(t *testing.T) {
	pair := group(t, 2, 0)
	for _, hosts := range []order{{{0, 1}}, {{0, 1}, {3}}, {{0}, {1}}, {{1, 0}, {2}}} {
		if _, err := ccl.JoinHosts(hosts, 0, pair[0], pair[0]); err == nil {
			t.Errorf("%v was accepted", hosts)
		}
	}
}
