// Package rank starts the ranks of a model and keeps them in step. Rank 0 leads: it sends the
// settings and then each step, and the others follow until the group is closed or fails.
package rank

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
	"github.com/cleave/cleave/internal/cpu"
	"github.com/cleave/cleave/internal/topology"
	"github.com/cleave/cleave/internal/weights"
)

// Settings are the same on every rank.
type Settings struct {
	Dir           string
	RandomWeights bool
	Precision     weights.Precision
	Kernels       string
}

func (s Settings) open() (*weights.Model, error) {
	if s.RandomWeights {
		return weights.Describe(s.Dir, s.Precision)
	}
	return weights.Open(s.Dir, s.Precision)
}

// Hooks tell the user what is going on. Warn is required.
type Hooks struct {
	Progress func(done, total int64)
	Warn     func(message string)
}

// An assignment is what the leader sends first.
type assignment struct {
	Settings
	Pages  int
	Places []Place
}

// A Place is where a rank runs.
type Place struct {
	topology.Share
	Threads int
}

// Places divides a machine among ranks. With 0 threads, each has one for every core of its share.
func Places(machine *topology.Machine, ranks, threads int) []Place {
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

// A member is what every rank has, the leader too.
type member struct {
	comm    *ccl.Comm
	pool    *cpukernels.Pool
	backend *cpu.Backend
	wire    wire
}

// load packs the rank's slices and waits until every rank has.
func (m *member) load(a assignment, model *weights.Model, hooks Hooks) error {
	plan, err := autotp.Derive(model.Graph, m.comm.Size())
	if err != nil {
		return err
	}
	if m.pool, err = a.Places[m.comm.Rank()].StartPool(a.Kernels, hooks.Warn); err != nil {
		return err
	}
	if m.backend, err = cpu.Load(model, plan, a.Pages, m.pool, m.comm, hooks.Progress); err != nil {
		return err
	}
	return m.comm.AllReduce(make([]float32, 1))
}

func (m *member) close() {
	m.comm.Close()
	if m.backend != nil {
		m.backend.Close()
	}
	if m.pool != nil {
		m.pool.Close()
	}
}

// follow runs a rank other than 0 until the group ends, and closes comm. It takes over its
// goroutine's thread for good.
func follow(comm *ccl.Comm) error {
	runtime.LockOSThread()
	m := member{comm: comm}
	defer m.close()
	comm.Abort(fmt.Errorf("rank %d: %w", comm.Rank(), m.follow()))
	if err := comm.Err(); !errors.Is(err, ccl.ErrClosed) {
		return err
	}
	return nil
}

func (m *member) follow() error {
	var a assignment
	if err := m.wire.shareJSON(m.comm, &a); err != nil {
		return err
	}
	model, err := a.open()
	if err != nil {
		return err
	}
	// The leader, on the same CPU model, gives the same warnings.
	err = m.load(a, model, Hooks{Warn: func(string) {}})
	model.Close()
	for step := new(backend.Step); err == nil; {
		if err = m.wire.shareStep(m.comm, step); err == nil {
			_, err = m.backend.Run(step)
		}
	}
	return err
}
