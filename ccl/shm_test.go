package ccl_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cleave/cleave/ccl"
)

func group(t testing.TB, size int, spin time.Duration) []*ccl.Comm {
	segment, err := ccl.NewSegment(size)
	if err != nil {
		t.Fatal(err)
	}
	defer segment.Close()
	comms := make([]*ccl.Comm, size)
	for rank := range comms {
		if comms[rank], err = ccl.JoinSegment(segment, rank, size, spin); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { comms[rank].Close() })
	}
	return comms
}

func onEveryRank(t testing.TB, comms []*ccl.Comm, run func(*ccl.Comm) error) {
	var ranks sync.WaitGroup
	for _, comm := range comms {
		ranks.Go(func() {
			if err := run(comm); err != nil {
				comm.Abort(err)
				t.Errorf("rank %d: %v", comm.Rank(), err)
			}
		})
	}
	ranks.Wait()
}

// value has fractions of every size, so a sum in another order has other bits.
func value(round, rank, i int) float32 {
	return float32((round*31+rank*17+i*7)%1001-500) / float32(3+rank)
}

// An order lists groups of ranks. A sum adds up each group, and then the groups' sums.
type order [][]int

func rankOrder(size int) (o order) {
	for rank := range size {
		o = append(o, []int{rank})
	}
	return o
}

func allReduce(c *ccl.Comm, o order, round, n int) error {
	x := make([]float32, n)
	for i := range x {
		x[i] = value(round, c.Rank(), i)
	}
	if err := c.AllReduce(x); err != nil {
		return err
	}
	for i, got := range x {
		var want float32
		for _, ranks := range o {
			var part float32
			for _, rank := range ranks {
				part += value(round, rank, i)
			}
			want += part
		}
		if got != want {
			return fmt.Errorf("all-reduce %d: element %d of %d is %v, want %v", round, i, n, got, want)
		}
	}
	return nil
}

func allGather(c *ccl.Comm, round, n int, shared *rand.Rand) error {
	g, total := ccl.Gather{Rows: 1 + shared.IntN(3)}, 0
	for range c.Size() {
		g.Widths = append(g.Widths, shared.IntN(n/2+1))
		total += g.Widths[len(g.Widths)-1]
	}
	own := g.Widths[c.Rank()]
	g.Stride, g.From = own+2, make([]float32, g.Rows*(own+2))
	for i := range g.Rows * own {
		g.From[i/own*g.Stride+i%own] = value(round, c.Rank(), i)
	}
	if g.ToFirst = shared.IntN(3) == 0; g.ToFirst && c.Rank() == 0 || !g.ToFirst && (round+c.Rank())%5 > 0 {
		g.To = make([]float32, g.Rows*total)
	}
	if err := c.AllGather(g); err != nil || g.To == nil {
		return err
	}
	for row := range g.Rows {
		for rank, width := range g.Widths {
			for i, got := range g.To[:width] {
				if got != value(round, rank, row*width+i) {
					return fmt.Errorf("all-gather %d: row %d, column %d of rank %d is wrong", round, row, i, rank)
				}
			}
			g.To = g.To[width:]
		}
	}
	return nil
}

func broadcast(c *ccl.Comm, round, n, root int) error {
	data := make([]byte, 3*n)
	for i := range data {
		data[i] = byte(round + i*7 + i>>9 + c.Rank())
	}
	if err := c.Broadcast(data, root); err != nil {
		return err
	}
	for i, got := range data {
		if got != byte(round+i*7+i>>9+root) {
			return fmt.Errorf("broadcast %d: byte %d is wrong", round, i)
		}
	}
	return nil
}

// mixedCollectives runs collectives back to back, while each rank dawdles on its own schedule.
func mixedCollectives(c *ccl.Comm, o order, rounds int) error {
	shared, own := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, uint64(c.Rank())))
	for round := range rounds {
		switch luck := own.IntN(1000); {
		case luck < 2:
			time.Sleep(time.Duration(own.IntN(1000)) * time.Microsecond)
		case luck < 100:
			for until := time.Now().Add(time.Duration(own.IntN(30_000))); time.Now().Before(until); {
			}
		}
		n := shared.IntN(1 << shared.IntN(11))
		if shared.IntN(200) == 0 {
			n = shared.IntN(150_000)
		}
		var err error
		switch shared.IntN(3) {
		case 0:
			err = allReduce(c, o, round, n)
		case 1:
			err = allGather(c, round, n, shared)
		default:
			err = broadcast(c, round, n, shared.IntN(c.Size()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestHundredThousandCollectivesAreExact(t *testing.T) {
	onEveryRank(t, group(t, 3, 2*time.Microsecond), func(c *ccl.Comm) error { return mixedCollectives(c, rankOrder(3), 100_000) })
}

func smallAndLarge(c *ccl.Comm, o order, rounds int) error {
	return errors.Join(mixedCollectives(c, o, rounds), allReduce(c, o, 0, 70_001), broadcast(c, 0, 70_001, c.Size()-1))
}

func TestAnyRankCount(t *testing.T) {
	for _, size := range []int{1, 2, 5, 16} {
		onEveryRank(t, group(t, size, 0), func(c *ccl.Comm) error { return smallAndLarge(c, rankOrder(size), 300) })
	}
}

func TestAbortWakesEveryRankWithTheCause(t *testing.T) {
	comms, cause := group(t, 3, 0), errors.New("rank 2 was killed")
	time.AfterFunc(10*time.Millisecond, func() { comms[2].Abort(cause) })
	onEveryRank(t, comms[:2], func(c *ccl.Comm) error {
		if err := c.AllReduce(make([]float32, 5)); err == nil || err.Error() != cause.Error() {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	comms[2].Close()
	if err := comms[2].Broadcast([]byte{1}, 0); !errors.Is(err, cause) {
		t.Errorf("after Close: %v", err)
	}
}

func TestCloseEndsTheOthers(t *testing.T) {
	comms := group(t, 2, 0)
	comms[0].Close()
	if err := comms[1].Broadcast([]byte{1}, 0); !errors.Is(err, ccl.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestMisfitArgumentsAreErrors(t *testing.T) {
	c := group(t, 2, 0)[1]
	for _, err := range []error{
		c.Broadcast([]byte{1}, 2),
		c.AllGather(ccl.Gather{Rows: 1, Widths: []int{1}}),
		c.AllGather(ccl.Gather{Rows: 2, Stride: 2, From: make([]float32, 3), Widths: []int{1, 2}}),
	} {
		if err == nil || !strings.Contains(err.Error(), "rank 1") {
			t.Errorf("got %v", err)
		}
	}
}
