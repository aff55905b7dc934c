package rank

import (
	"fmt"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/job/rendezvous"
	"github.com/cleave/cleave/internal/job/topology"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/cpu"
	"github.com/cleave/cleave/internal/run/cuda"
	"github.com/cleave/cleave/models/graph"
)

// The values of Settings.Device.
const (
	DeviceCPU  = "cpu"
	DeviceCUDA = "cuda"
)

// The errors of a device.
var (
	ErrMemory = backend.ErrMemory
	ErrNoCUDA = cuda.ErrUnavailable
)

// CheckDevice refuses at once a device that this machine lacks.
func CheckDevice(device string) (err error) {
	if device == DeviceCUDA {
		_, err = cuda.Survey()
	}
	return err
}

// CheckGraph refuses a model that a kind of device cannot run.
func CheckGraph(device string, g *graph.Graph) error {
	if device == DeviceCUDA {
		return cuda.CheckGraph(g)
	}
	return nil
}

// defaultRanks is one for each NUMA node, or a single GPU: sums between GPUs go by way of the host, so
// a second one gives memory rather than speed.
func defaultRanks(machine *topology.Machine, device string) int {
	if device == DeviceCUDA {
		return 1
	}
	return machine.DefaultRanks()
}

// startDevices starts the rank's threads, which pack its weights on either device, and opens that for each part.
func (m *member) startDevices(options Options) (err error) {
	// The GPU comes first, or the driver's threads would be bound to this thread's core.
	if options.Device == DeviceCUDA {
		if m.gpu, err = cuda.Open(slices.Index(m.group.Local(), m.Rank())); err != nil {
			return err
		}
	}
	if m.pool, err = m.places[m.Rank()].StartPool(options.Kernels, options.Warn); err != nil {
		return err
	}
	for _, p := range m.parts() {
		if first, onCPU := m.device.(*cpu.Device); onCPU {
			p.device = first.Twin()
		} else if m.gpu == nil {
			p.device = cpu.New(m.pool)
		} else if p.device, err = m.gpu.Device(cuda.Options{Pool: m.pool, Deterministic: options.Deterministic, FP32: p.model.Format() == cpukernels.F32}); err != nil {
			return err
		}
	}
	return m.agreeOnKernels(options.Deterministic)
}

// agreeOnKernels returns once every rank has its device, and so has taken what that costs of memory.
func (m *member) agreeOnKernels(deterministic bool) error {
	sets, err := rendezvous.Exchange(m.group, m.device.Kernels())
	for rank, set := range sets {
		if deterministic && set != sets[0] {
			return fmt.Errorf("a deterministic run needs one kernel set: %v has %s, and %v has %s", m.group.Peers[rank], set, m.group.Peers[0], sets[0])
		}
	}
	return err
}
