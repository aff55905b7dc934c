package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave/internal/job/launch"
	"github.com/cleave/cleave/internal/job/topology"
)

// defaultHostfile is DeepSpeed's, used if it exists.
const defaultHostfile = "/job/hostfile"

type launchFlags struct {
	config             launch.Config
	selection          launch.Selection
	hostfile, coreList string
	sshConfig, helper  string
	sshPort            int
	sshOptions, env    []string
	module, noPython   bool
	noLocalRank        bool
}

func newLaunchCommand() *cobra.Command {
	var f launchFlags
	cmd := &cobra.Command{
		Use:   "launch [FLAGS] [--] PROGRAM [ARGUMENT...]",
		Short: "Start a program once per rank, with DeepSpeed's flags and variables",
		Long: `Start a program once per rank, on this host or, through ssh, on those of a hostfile.
When one rank fails, all are ended.

The program's arguments arrive as typed. The one exception follows DeepSpeed: without "--",
a Python script or --module also gets --local_rank=N, unless --no_local_rank is given.`,
		Example: `  cleave launch --num_gpus 2 --bind_cores_to_rank script.py --batch 8
  cleave launch --hostfile hosts -- cleave generate -m MODEL "Hello"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.helper != "" {
				return launch.Helper(f.helper)
			}
			if err := f.resolve(args, cmd.ArgsLenAtDash() == 0); err != nil {
				return usageError{err}
			}
			if err := f.readFiles(); err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			f.config.Helper = []string{self, cmd.Name(), "--helper"}
			f.config.Stdin, f.config.Stdout, f.config.Stderr = os.Stdin, os.Stdout, os.Stderr
			ctx, stop := signal.NotifyContext(cmd.Context(), launch.EndSignals()...)
			defer stop()
			return launch.Run(ctx, f.config)
		},
	}
	f.register(cmd)
	return cmd
}

func (f *launchFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SetInterspersed(false) // whatever follows the program is the program's
	flags.SortFlags = false
	// -1 means "not given", as in DeepSpeed, whose users' scripts pass it.
	flags.IntVar(&f.selection.RanksPerHost, "num-gpus", -1, "ranks on each host; -1 for its slots, or one per NUMA node")
	flags.IntVar(&f.selection.RanksPerHost, "num-accelerators", -1, "the same as --num-gpus")
	flags.IntVar(&f.selection.Nodes, "num-nodes", -1, "use only the first so many hosts; -1 for all")
	flags.StringVarP(&f.hostfile, "hostfile", "H", "", "`file` of \"name slots=N\" lines (default "+defaultHostfile+" if it exists, or this host)")
	flags.StringVarP(&f.selection.Include, "include", "i", "", "use only these hosts and `slots`, as in a@b:0,2")
	flags.StringVarP(&f.selection.Exclude, "exclude", "e", "", "leave out these hosts and `slots`")
	flags.BoolVar(&f.config.Bind, "bind-cores-to-rank", false, "bind each rank to its own cores and their memory")
	flags.StringVar(&f.coreList, "bind-core-list", "", "bind ranks within these `CPUs`, as in 0,2-4")
	flags.StringVar(&f.config.MasterAddr, "master-addr", "", "`address` at which ranks meet (default: the first host's)")
	flags.IntVar(&f.config.MasterPort, "master-port", 0, "`port` at which ranks meet (default: the first free one from 29500)")
	f.config.Timeout, f.config.Grace = launch.DefaultTimeout, launch.DefaultGrace
	flags.Var((*seconds)(&f.config.Timeout), "timeout", "end the job when a host is silent, or a rank stopped, for this `time`")
	flags.Var((*seconds)(&f.config.Grace), "grace", "how long ranks may take to leave after the launcher gets SIGTERM")
	flags.StringArrayVar(&f.env, "env", nil, "give every rank `NAME[=VALUE]` (repeatable)")
	flags.BoolVar(&f.config.NoSSH, "no-ssh", false, "start only this host's ranks; run the command on each host")
	flags.IntVar(&f.config.NodeRank, "node-rank", -1, "with --no-ssh, this host's place in the hostfile, from 0")
	flags.BoolVar(&f.config.ForceMulti, "force-multi", false, "use ssh even for this host, or an only host")
	flags.IntVar(&f.sshPort, "ssh-port", 0, "`port` of the other hosts' sshd")
	flags.StringArrayVar(&f.sshOptions, "ssh-option", nil, "pass `NAME=VALUE` to ssh -o (repeatable)")
	flags.StringVar(&f.sshConfig, "ssh-config", "", "pass `file` to ssh -F")
	flags.StringVar(&f.config.RemoteExecutable, "remote-cleave", "", "`path` of cleave on the other hosts (default: as here)")
	flags.BoolVar(&f.module, "module", false, "the program is a Python module, as for python -m")
	flags.BoolVar(&f.noPython, "no-python", false, "run a .py program directly, with its arguments as typed")
	flags.BoolVar(&f.noLocalRank, "no-local-rank", false, "do not give a Python script --local_rank=N")
	flags.Bool("no-ssh-check", false, "accepted for DeepSpeed's sake; there is no separate check to skip")
	flags.StringVar(&f.helper, "helper", "", "run as one of the launcher's own processes")
	flags.Lookup("helper").Hidden = true
}

// resolve checks the flags and fills in the part of the configuration that needs no files.
func (f *launchFlags) resolve(args []string, afterDash bool) (err error) {
	c := &f.config
	switch {
	case len(args) == 0:
		return errors.New("name a program to launch")
	case f.selection.RanksPerHost == 0 || f.selection.RanksPerHost < -1:
		return errors.New("--num_gpus must be at least 1")
	case f.selection.Nodes == 0 || f.selection.Nodes < -1:
		return errors.New("--num_nodes must be at least 1")
	case min(c.MasterPort, f.sshPort) < 0 || max(c.MasterPort, f.sshPort) > math.MaxUint16:
		return errors.New("--master_port and --ssh_port must be from 1 to 65535")
	case c.NoSSH && c.NodeRank < 0:
		return errors.New("--no_ssh needs --node_rank, this host's place in the hostfile")
	case !c.NoSSH && c.NodeRank > 0:
		return errors.New("--node_rank needs --no_ssh")
	case f.module && f.noPython:
		return errors.New("--module and --no_python cannot be used together")
	}
	c.NodeRank = max(0, c.NodeRank)
	c.Program = f.program(args, afterDash)

	if c.Cores, err = parseCoreList(f.coreList); err != nil {
		return err
	}
	c.Bind = c.Bind || c.Cores != nil

	if f.sshPort != 0 {
		c.SSHArgs = append(c.SSHArgs, "-p", strconv.Itoa(f.sshPort))
	}
	if f.sshConfig != "" {
		c.SSHArgs = append(c.SSHArgs, "-F", f.sshConfig)
	}
	for _, option := range f.sshOptions {
		c.SSHArgs = append(c.SSHArgs, "-o", option)
	}
	for _, entry := range f.env {
		name, value, found := strings.Cut(entry, "=")
		if !found {
			value, found = os.LookupEnv(name)
		}
		if !found || name == "" {
			return fmt.Errorf("--env %q: want NAME=VALUE, or the name of a variable that is set", name)
		}
		c.Env = append(c.Env, name+"="+value)
	}
	return nil
}

// program adds --local_rank only to a command line that DeepSpeed would have run under Python.
func (f *launchFlags) program(args []string, afterDash bool) launch.Program {
	python := f.module || !f.noPython && strings.HasSuffix(args[0], ".py")
	if python && afterDash && !f.module {
		_, err := exec.LookPath(args[0])
		python = err != nil // an executable script names its own interpreter
	}
	return launch.Program{Args: args, Python: python, Module: f.module, LocalRank: python && !afterDash && !f.noLocalRank}
}

func (f *launchFlags) readFiles() error {
	env, err := launch.ReadEnvFiles()
	if err != nil {
		return err
	}
	f.config.Env = append(env, f.config.Env...)
	hosts, err := f.hosts()
	if err != nil {
		return err
	}
	if f.config.Hosts, err = f.selection.Apply(hosts); err != nil {
		return usageError{err}
	}
	if count := len(f.config.Hosts); f.config.NodeRank >= count {
		return usagef("--node_rank %d: the job's hosts are 0 to %d", f.config.NodeRank, count-1)
	}
	return nil
}

func (f *launchFlags) hosts() ([]launch.Host, error) {
	if _, err := os.Stat(defaultHostfile); f.hostfile != "" || err == nil {
		return launch.ReadHostfile(cmp.Or(f.hostfile, defaultHostfile))
	}
	machine, err := topology.Read()
	if err != nil {
		return nil, err
	}
	size := cmp.Or(os.Getenv("LOCAL_SIZE"), strconv.Itoa(machine.DefaultRanks()))
	ranks, _ := strconv.Atoi(size) // 0, and so refused, if it is no number
	host, err := launch.NewHost("localhost", ranks)
	if err != nil {
		return nil, fmt.Errorf("LOCAL_SIZE=%q: %w", size, err)
	}
	return []launch.Host{host}, nil
}
