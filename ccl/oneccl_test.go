package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/internal/job/topology"
	"github.com/cleave/cleave/internal/testkit/testoneccl"
)

// rankVariable makes the test binary a rank: it has the scenario, the rank and the size.
const rankVariable = "CCL_TEST_RANK"

var scenarios = map[string]func(join func() *ccl.Comm) error{
	// The second group shows that a process can open a model again.
	"exact": func(join func() *ccl.Comm) (err error) {
		for range 2 {
			c := join()
			o := rankOrder(c.Size())
			if c.Size() == 4 {
				o = order{{0, 1}, {2, 3}}
			}
			err = errors.Join(err, smallAndLarge(c, o, 40), allReduce(c, o, 1, 1<<20), c.Close())
		}
		return err
	},
	"abort": func(join func() *ccl.Comm) error {
		c, cause := join(), errors.New("the peer is gone")
		time.AfterFunc(50*time.Millisecond, func() { c.Abort(cause) })
		if err := c.Broadcast([]byte{1}, 1-c.Rank()); !errors.Is(err, cause) { // each waits for the other
			return fmt.Errorf("got %w", err)
		}
		return c.Close()
	},
}

func TestMain(m *testing.M) {
	var scenario string
	var rank, size int
	if _, err := fmt.Sscan(os.Getenv(rankVariable), &scenario, &rank, &size); err != nil {
		os.Exit(m.Run())
	}
	if err := scenarios[scenario](func() *ccl.Comm { return joinAsProcess(rank, size) }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// No rank leaves before the others are through.
	os.Stdout.Close()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// joinAsProcess passes the id through pipes: rank 0 has one to each other rank, from descriptor 3.
func joinAsProcess(rank, size int) *ccl.Comm {
	machine, err := topology.Read()
	if err != nil {
		panic(err)
	}
	cpus := machine.CPUs()
	comm, err := ccl.JoinOneCCL(context.Background(), ccl.OneCCL{
		Rank: rank, Size: size, LocalRank: rank, LocalSize: size, Crowded: size > 2, CPU: cpus[rank%len(cpus)], Timeout: time.Minute,
		ShareID: func(id []byte) (_ []byte, err error) {
			if rank != 0 {
				_, err = io.ReadFull(pipes()[0], id)
			}
			for i := 0; rank == 0 && i < size-1 && err == nil; i++ {
				_, err = pipes()[i].Write(id)
			}
			return id, err
		},
	})
	if err != nil {
		panic(err)
	}
	return comm
}

var pipes = sync.OnceValue(func() []*os.File {
	return []*os.File{os.NewFile(3, "id"), os.NewFile(4, "id"), os.NewFile(5, "id")}
})

func runProcesses(t *testing.T, scenario string, size int) {
	t.Parallel()
	root := testoneccl.Root(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ranks := make([]*exec.Cmd, size)
	for rank := range ranks {
		ranks[rank] = exec.CommandContext(ctx, os.Args[0])
		ranks[rank].Env = append(os.Environ(), "CCL_ROOT="+root, fmt.Sprint(rankVariable, "=", scenario, " ", rank, " ", size))
		ranks[rank].Stderr = new(strings.Builder)
		if rank > 0 {
			r, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			defer w.Close()
			ranks[rank].ExtraFiles, ranks[0].ExtraFiles = []*os.File{r}, append(ranks[0].ExtraFiles, w)
		}
	}
	var stdins []io.Closer
	var stdouts []io.Reader
	for _, rank := range ranks {
		stdin, inErr := rank.StdinPipe()
		stdout, outErr := rank.StdoutPipe()
		if err := errors.Join(inErr, outErr, rank.Start()); err != nil {
			t.Fatal(err)
		}
		stdins, stdouts = append(stdins, stdin), append(stdouts, stdout)
	}
	if out, _ := io.ReadAll(io.MultiReader(stdouts...)); len(out) > 0 {
		t.Errorf("stdout has %q", out)
	}
	for i, rank := range ranks {
		stdins[i].Close()
		if err := rank.Wait(); err != nil {
			t.Errorf("rank %d: %v: %s", i, err, rank.Stderr)
		}
	}
}

// A sum has one order at every length and place, so all ranks get the same bits in any batch.
func TestOneCCLIsExact(t *testing.T) {
	t.Parallel()
	for size := 2; size <= 4; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) { runProcesses(t, "exact", size) })
	}
}

func TestAbortFreesARankBlockedInOneCCL(t *testing.T) { runProcesses(t, "abort", 2) }
