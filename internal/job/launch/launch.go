// Package launch starts a program once per rank, on this host and others, with DeepSpeed's
// variables, and tells a rank which job it belongs to.
//
// The launcher starts a guard on each host, directly or through ssh. The guard starts an agent,
// and the agent starts the ranks. Both are subreapers, and each ends all its descendants when the
// other dies, so killing any one process leaves nothing behind. Launcher and agent talk over pipes
// or ssh's standard streams, so a job needs no port and no file.
package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DefaultTimeout is how long a host may be silent, or a rank stopped, unless Config says otherwise.
const DefaultTimeout = time.Minute

// Config describes a job.
type Config struct {
	Hosts   []Host   // each with slots; ranks are numbered host by host
	Program Program  // not empty
	Env     []string // NAME=VALUE for every rank

	MasterAddr string // "" for an address of the first host
	MasterPort int    // 0 for the first free port from 29500

	Bind  bool  // bind each rank to its share of its host
	Cores []int // with Bind, the CPUs to share out; nil for all

	// NoSSH starts only the ranks of Hosts[NodeRank], here. Someone else starts the others.
	NoSSH    bool
	NodeRank int
	// ForceMulti reaches every host by ssh. Otherwise an only host runs here, as under DeepSpeed.
	ForceMulti bool
	SSHArgs    []string

	// Helper is a command line that passes one further argument to the function Helper.
	Helper           []string
	RemoteExecutable string // replaces Helper[0] on other hosts

	Timeout time.Duration
	// Grace is how long ranks may take to leave once the context has ended. After a failure they
	// have DefaultGrace.
	Grace time.Duration

	Stdin, Stdout, Stderr *os.File
}

// Run starts the job and returns when it has ended. The first rank or host to fail ends all the
// others, and so does ctx. A job whose ranks all exit with status 0 has succeeded even then.
func Run(ctx context.Context, c Config) error {
	c.Timeout, c.Grace = cmp.Or(c.Timeout, DefaultTimeout), cmp.Or(c.Grace, DefaultGrace)
	hosts, err := c.plan()
	if err != nil {
		return err
	}
	// ssh is killed when the thread that started it dies.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return supervise(ctx, &c, hosts)
}

// plan returns the hosts that this launcher starts, with all of their tasks but the master's address.
func (c *Config) plan() ([]*hostLink, error) {
	size := 0
	for _, h := range c.Hosts {
		size += len(h.Slots)
	}
	if err := CheckRanks(size); err != nil {
		return nil, err
	}
	shared := slices.Concat(c.token(), c.Env,
		[]string{launchedVariable + "=1", variable("WORLD_SIZE", size), variable("CROSS_SIZE", len(c.Hosts))})
	if c.NoSSH && len(c.Hosts) > 1 {
		// The launchers cannot confer, so each must come to the same answer.
		c.MasterAddr, c.MasterPort = cmp.Or(c.MasterAddr, c.Hosts[0].Name), cmp.Or(c.MasterPort, DefaultPort)
	}

	var hosts []*hostLink
	first := 0
	for i, h := range c.Hosts {
		r := &hostLink{task: task{
			Host: h.Name, FirstRank: first, Ranks: len(h.Slots), Program: c.Program, Bind: c.Bind, Cores: c.Cores,
		}}
		first += len(h.Slots)
		if c.NoSSH && i != c.NodeRank {
			continue
		}
		r.overSSH = !c.NoSSH && (c.ForceMulti || !isThisHost(h.Name))
		if r.overSSH && len(c.Hosts) == 1 && !c.ForceMulti {
			fmt.Fprintf(c.Stderr, "cleave: warning: a job of one host runs here; --force_multi would run it on %s\n", h.Name)
			r.overSSH, r.task.Host = false, "localhost"
		}
		if r.overSSH {
			dir, err := os.Getwd()
			if err != nil {
				return nil, err
			}
			r.task.Dir, r.task.Env = dir, append(travellingEnv(), "PWD="+dir)
		}
		r.task.Env = slices.Concat(r.task.Env, visibleDevices(h), shared, []string{
			variable("CROSS_RANK", i), variable("LOCAL_SIZE", len(h.Slots)), variable("LOCAL_WORLD_SIZE", len(h.Slots)),
		})
		hosts = append(hosts, r)
	}
	return hosts, nil
}

func (c *Config) token() []string {
	token := os.Getenv(tokenVariable)
	if token == "" && c.NoSSH && len(c.Hosts) > 1 {
		return nil // a token made here would differ from the other hosts'
	}
	return []string{tokenVariable + "=" + cmp.Or(token, rand.Text())}
}

// visibleDevices lists a host's slots, unless the user has listed devices and not chosen slots.
func visibleDevices(h Host) []string {
	const name = "CUDA_VISIBLE_DEVICES"
	if own, ok := os.LookupEnv(name); ok && h.Slots[len(h.Slots)-1] == len(h.Slots)-1 {
		return []string{name + "=" + own}
	}
	slots := make([]string, len(h.Slots))
	for i, slot := range h.Slots {
		slots[i] = strconv.Itoa(slot)
	}
	return []string{name + "=" + strings.Join(slots, ",")}
}
