package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cleave/cleave/internal/job/link"
	"golang.org/x/sys/unix"
)

// A helper's role is a place and a duty, such as "ssh-guard".
const (
	placeLocal = "local-" // the link is on descriptors 3 and 4; ranks inherit 0, 1 and 2
	placeSSH   = "ssh-"   // the link is on descriptors 0 and 1, and carries the ranks' streams
	dutyGuard  = "guard"
	dutyAgent  = "agent"
)

// Helper is the whole life of a process that Run starts through Config.Helper. The role must be
// the last word of its command line.
func Helper(role string) error {
	place, duty, _ := strings.Cut(role, "-")
	place += "-"
	if place != placeLocal && place != placeSSH || duty != dutyGuard && duty != dutyAgent {
		return fmt.Errorf("unknown helper role %q", role)
	}
	in, out := os.Stdin, os.Stdout
	if place == placeLocal {
		syscall.CloseOnExec(3)
		syscall.CloseOnExec(4)
		in, out = os.NewFile(3, "link"), os.NewFile(4, "link")
	}
	// Orphans become our children instead of init's, so no descendant can slip away.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	// Handled, not ignored: ranks would inherit an ignored signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, EndSignals()...)

	if duty == dutyGuard {
		return guard(place, in, out, signals)
	}
	return runAgent(place, in, out, signals)
}

// EndSignals lists the signals that end a job. Under nohup, SIGHUP is not one.
func EndSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// guard runs the agent and cleans up if that is killed, as the agent does if the guard is killed.
func guard(place string, in, out *os.File, signals <-chan os.Signal) error {
	runtime.LockOSThread() // the parent-death signal follows the thread
	self, err := os.Executable()
	if err != nil {
		return err
	}
	agent := exec.Command(self, slices.Concat(os.Args[1:len(os.Args)-1], []string{place + dutyAgent})...)
	agent.Stdin, agent.Stdout, agent.Stderr = os.Stdin, os.Stdout, os.Stderr
	if place == placeLocal {
		agent.ExtraFiles = []*os.File{in, out}
	}
	agent.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := agent.Start(); err != nil {
		return err
	}
	// Ranks stay in the launcher's process group, to keep the terminal. The guard leaves it, to
	// outlive a kill of the whole group. Under sshd it leads its own already.
	_ = syscall.Setpgid(0, 0)

	exited, hungUp := make(chan struct{}), make(chan struct{})
	go func() {
		_ = agent.Wait() // the launcher sees the link close
		close(exited)
	}()
	go func() {
		awaitHangUp(in)
		close(hungUp)
	}()
	select {
	case <-exited:
	case <-hungUp:
	case s := <-signals:
		_ = agent.Process.Signal(s)
	}
	select {
	case <-exited:
	case <-time.After(DefaultGrace + 5*link.Tick): // the agent itself is stopped or stuck
	}
	killDescendants()
	return nil
}

// awaitHangUp returns when the other end of a pipe or socket is closed, and reads nothing.
func awaitHangUp(f *os.File) {
	for {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLRDHUP}}, -1); n > 0 {
			return
		}
	}
}
