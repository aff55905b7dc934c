package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/cleave/cleave/internal/job/topology"
)

// task is one host's part of a job.
type task struct {
	Host             string
	FirstRank, Ranks int
	Program          Program
	Dir              string   // "" to stay in the agent's
	Env              []string // NAME=VALUE, set over the agent's own
	Bind             bool
	Cores            []int
}

func (t *task) ranksName() string {
	if t.Ranks == 1 {
		return fmt.Sprintf("rank %d on %s", t.FirstRank, t.Host)
	}
	return fmt.Sprintf("ranks %d-%d on %s", t.FirstRank, t.FirstRank+t.Ranks-1, t.Host)
}

// start runs in the agent, whose directory and environment it changes for the ranks to inherit.
func (t *task) start(stdio [3]*os.File, started func(rank, pid int)) error {
	if err := t.enter(); err != nil {
		return err
	}
	shares, err := t.shares()
	if err != nil {
		return err
	}
	noInput, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer noInput.Close()
	var warning sync.Once
	warn := func(err error) {
		warning.Do(func() { fmt.Fprintf(stdio[2], "cleave: warning: %s: %v\n", t.Host, err) })
	}

	for local := range t.Ranks {
		rank := t.FirstRank + local
		path, args, err := t.Program.command(local)
		if err != nil {
			return err
		}
		env := []string{variable("RANK", rank), variable("LOCAL_RANK", local)}
		bind := func() error { return nil }
		if t.Bind {
			share := shares[local]
			env = append(env, BoundEnv(share)...)
			bind = func() error {
				if err := topology.BindThreadMemory(share.Node); err != nil {
					warn(err)
				}
				return topology.PinThread(share.CPUs)
			}
		}
		files := stdio
		if rank > 0 {
			files[0] = noInput
		}
		pid, err := spawn(path, args, overlay(os.Environ(), env), files, bind)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		started(rank, pid)
	}
	return nil
}

func (t *task) enter() error {
	if t.Dir != "" {
		if err := os.Chdir(t.Dir); err != nil {
			return fmt.Errorf("the working directory must exist on every host: %w", err)
		}
	}
	// These would describe an enclosing job.
	for _, name := range []string{boundVariable, crowdedVariable, "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"} {
		os.Unsetenv(name)
	}
	for _, entry := range t.Env {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("variable %q: %w", name, err)
		}
	}
	return nil
}

func (t *task) shares() ([]topology.Share, error) {
	if !t.Bind {
		return nil, nil
	}
	return Shares(t.Ranks, t.Cores)
}

// Shares divides this host among ranks. Given a list of CPUs, it divides those instead, and a
// hyperthread on the list counts among its rank's CPUs.
func Shares(ranks int, cpus []int) ([]topology.Share, error) {
	machine, err := topology.Read()
	if err != nil {
		return nil, err
	}
	if len(cpus) == 0 {
		return machine.Split(ranks), nil
	}
	if machine, err = machine.Restrict(cpus); err != nil {
		return nil, fmt.Errorf("--bind_core_list: %w", err)
	}
	shares := machine.Split(ranks)
	for i, s := range shares {
		shares[i].CPUs, shares[i].Siblings = slices.Concat(s.CPUs, s.Siblings), nil
	}
	return shares, nil
}

// BoundEnv returns the variables that tell a rank of its binding.
func BoundEnv(share topology.Share) []string {
	env := []string{boundVariable + "=1", variable("OMP_NUM_THREADS", len(share.CPUs))}
	if share.Crowded {
		env = append(env, crowdedVariable+"=1")
	}
	return env
}

// spawn starts a process from a thread of its own, on which it first calls bind. The process
// inherits that thread's binding, and is killed when the thread dies with the agent.
func spawn(path string, args, env []string, stdio [3]*os.File, bind func() error) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if err = bind(); err == nil {
			pid, err = syscall.ForkExec(path, args, &syscall.ProcAttr{
				Env:   env,
				Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
				Sys:   &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
			})
		}
		close(done)
		select {}
	}()
	<-done
	return pid, err
}

// Program is what each rank runs.
type Program struct {
	Args      []string
	Python    bool // Args[0] is a script for the host's Python
	Module    bool // with Python, Args[0] is a module instead
	LocalRank bool // add --local_rank=N after Args[0], as DeepSpeed does
}

func (p Program) command(localRank int) (path string, args []string, err error) {
	args = slices.Clone(p.Args)
	if p.LocalRank {
		args = slices.Insert(args, 1, "--local_rank="+strconv.Itoa(localRank))
	}
	if !p.Python {
		path, err = exec.LookPath(args[0])
		if errors.Is(err, exec.ErrDot) { // the user's PATH asks for it
			err = nil
		}
		return path, args, err
	}
	if path, err = exec.LookPath("python3"); err != nil {
		if path, err = exec.LookPath("python"); err != nil {
			return "", nil, fmt.Errorf("%s needs python3 or python on PATH", args[0])
		}
	}
	if p.Module {
		args = slices.Insert(args, 0, "-m")
	}
	return path, slices.Insert(args, 0, path, "-u"), nil
}
