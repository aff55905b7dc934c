package launch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/cleave/cleave/internal/job/link"
)

var errHelperKilled = errors.New("a cleave process that supervises the host was killed")

// hostLink is the launcher's view of one host's agent, on this host or another.
type hostLink struct {
	task    task
	overSSH bool
	process *os.Process // ssh, or the guard
	orders  *os.File    // closing it makes the agent end its ranks and exit
	link    *streamLink

	hello                   *hello
	finished, stopped, gone bool
}

// event is a message from an agent or, if gone is set, the reason why there will be no more.
type event struct {
	from    *hostLink
	message message
	gone    error
}

// connect starts the host's helpers and reports what they say to post.
func (r *hostLink) connect(c *Config, post func(event)) error {
	ordersIn, orders, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ordersIn.Close()
	replies, repliesOut, err := os.Pipe()
	if err != nil {
		orders.Close()
		return err
	}
	defer repliesOut.Close()

	var cmd *exec.Cmd
	var complaints tail
	if r.overSSH {
		cmd = exec.Command("ssh", sshArgs(c, r.task.Host)...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = ordersIn, repliesOut, &complaints
		// Ctrl-C must not reach ssh, which has yet to carry the order to stop.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		cmd.WaitDelay = link.Tick // a ControlPersist master keeps stderr open
	} else {
		cmd = exec.Command(c.Helper[0], slices.Concat(c.Helper[1:], []string{placeLocal + dutyGuard})...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, c.Stderr
		cmd.ExtraFiles = []*os.File{ordersIn, repliesOut}
	}
	if err := cmd.Start(); err != nil {
		orders.Close()
		replies.Close()
		return err
	}
	reader := bufio.NewReader(replies)
	r.process, r.orders, r.link = cmd.Process, orders, newStreamLink(reader, orders)

	go func() {
		defer replies.Close()
		err := awaitGreeting(reader)
		if err == nil {
			r.link.receive(func(m message) { post(event{from: r, message: m}) })
		}
		r.hangUp()
		_ = cmd.Wait() // its complaints say more than its status
		if !errors.Is(err, errOtherVersion) {
			err = r.explainExit(cmd.ProcessState, complaints.lastLines())
		}
		post(event{from: r, gone: err})
	}()
	return nil
}

func (r *hostLink) explainExit(state *os.ProcessState, complaint string) error {
	const notFound, sshFailed = 127, 255
	switch code := state.ExitCode(); {
	case r.overSSH && code == notFound:
		return fmt.Errorf("%s (install cleave at the same path there, or give --remote_cleave)", complaint)
	case r.overSSH && (complaint != "" || code == sshFailed || code < 0):
		return errors.New(cmp.Or(complaint, "ssh ended with "+state.String()))
	}
	return errHelperKilled
}

func (r *hostLink) hangUp() {
	r.link.close()
	r.orders.Close()
}

// abandon stops waiting for the host. Its helpers clean up by themselves, at the latest when they
// have heard nothing for the timeout.
func (r *hostLink) abandon() {
	r.hangUp()
	signal := syscall.SIGCONT // a guard may be silent for having been stopped
	if r.overSSH {
		signal = syscall.SIGKILL
	}
	_ = r.process.Signal(signal) // it may have exited already
}

// sshArgs holds nothing of the job: its program, arguments and token travel over the link.
func sshArgs(c *Config, host string) []string {
	words := slices.Concat(c.Helper, []string{placeSSH + dutyGuard})
	words[0] = cmp.Or(c.RemoteExecutable, words[0])
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// ssh keeps the first value it is given, so the user's options win.
	return slices.Concat(c.SSHArgs, []string{"-T", "-o", "BatchMode=yes", "--", host, "exec " + strings.Join(words, " ")})
}

// tail keeps the end of what is written to it.
type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-4096):]
	return len(p), nil
}

// lastLines joins two, since ssh often follows the cause with a summary.
func (t *tail) lastLines() string {
	lines := strings.FieldsFunc(string(t.data), func(r rune) bool { return r == '\n' || r == '\r' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Warning: Permanently added") })
	return strings.Join(lines[max(0, len(lines)-2):], "; ")
}
