package launch

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/cleave/cleave/internal/job/link"
	"golang.org/x/sys/unix"
)

// agent starts and watches one host's ranks on the launcher's orders.
type agent struct {
	link    *streamLink
	place   string
	timeout time.Duration
	task    *task
	ranks   map[int]*runningRank // by process id
	output  sync.WaitGroup       // the streams still on their way to the launcher
	failed  bool
}

type runningRank struct {
	name       string
	stopped    bool
	stoppedFor time.Duration
}

func runAgent(place string, in io.Reader, out io.Writer, signals <-chan os.Signal) error {
	if _, err := io.WriteString(out, "\n"+greeting); err != nil {
		return err
	}
	a := &agent{link: newStreamLink(in, out), place: place, timeout: DefaultTimeout, ranks: map[int]*runningRank{}}
	orders := make(chan message, 4)
	go func() {
		a.link.receive(func(m message) { orders <- m })
		close(orders)
	}()
	a.serve(orders, signals)
	endDescendants(DefaultGrace, ignoreExit)
	return nil
}

// serve returns when the launcher hangs up or falls silent, or on a signal.
func (a *agent) serve(orders <-chan message, signals <-chan os.Signal) {
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	ticks := time.Tick(link.Tick)
	for {
		select {
		case m, ok := <-orders:
			if !ok {
				return
			}
			a.obey(m)
		case <-children:
			a.reap()
		case <-ticks:
			a.timeStoppedRanks()
			if a.link.Silent(a.timeout) {
				return
			}
		case <-signals:
			if a.task != nil { // so that the other hosts need not wait for our ranks to end
				a.fail(failure{Text: fmt.Sprintf("lost %s: %v", a.task.ranksName(), errHelperKilled)})
			}
			return
		}
	}
}

func (a *agent) obey(m message) {
	switch m.Kind {
	case msgPrepare:
		a.timeout = m.Timeout
		a.link.send(message{Kind: msgHello, Hello: newHello(m.FindPort)})
	case msgStart:
		a.task = m.Task
		if err := a.start(); err != nil {
			a.fail(failure{Text: fmt.Sprintf("cannot start %s: %v", a.task.ranksName(), err)})
		}
	case msgStop:
		if len(a.ranks) == 0 && !a.failed {
			awaitNoChildren(5*link.Tick, ignoreExit) // let a rank's tee or logger finish writing
		}
		endDescendants(m.Timeout, a.noteStatus)
		clear(a.ranks)
		go func() {
			a.output.Wait()
			a.link.send(message{Kind: msgStopped})
		}()
	}
}

func (a *agent) start() error {
	stdio := [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	if a.place == placeSSH {
		for stream := range stdio {
			var err error
			if stdio[stream], err = a.carry(stream); err != nil {
				return err
			}
			defer stdio[stream].Close()
		}
	}
	return a.task.start(stdio, func(rank, pid int) {
		a.ranks[pid] = &runningRank{name: fmt.Sprintf("rank %d on %s", rank, a.task.Host)}
	})
}

// carry returns the ranks' end of a pipe whose contents travel over the link.
func (a *agent) carry(stream int) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	if stream > 0 {
		a.output.Go(func() { a.link.copyFrom(stream, r) })
		return w, nil
	}
	go func() {
		_ = a.link.copyTo(w, stream) // rank 0 need not read all its input
		w.Close()
	}()
	return r, nil
}

func (a *agent) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED|syscall.WCONTINUED, nil)
		if pid <= 0 {
			return
		}
		a.noteStatus(pid, status)
	}
}

func (a *agent) noteStatus(pid int, status syscall.WaitStatus) {
	rank := a.ranks[pid]
	if rank == nil {
		return // an adopted orphan
	}
	if status.Stopped() || status.Continued() {
		rank.stopped, rank.stoppedFor = status.Stopped(), 0
		return
	}
	delete(a.ranks, pid)
	switch {
	case status.Signaled():
		s := status.Signal()
		a.fail(failure{
			Text:      rank.name + " was killed by " + describeSignal(s),
			Secondary: s == syscall.SIGABRT || s == syscall.SIGPIPE,
		})
	case status.ExitStatus() != 0:
		a.fail(failure{Text: fmt.Sprintf("%s exited with status %d", rank.name, status.ExitStatus()), Secondary: true, Status: status.ExitStatus()})
	case len(a.ranks) == 0 && !a.failed:
		a.link.send(message{Kind: msgFinished})
	}
}

func describeSignal(s syscall.Signal) string {
	switch name := unix.SignalName(s); {
	case s == syscall.SIGKILL:
		return name + " (by someone, or by the kernel for lack of memory)"
	case name != "":
		return name
	}
	return s.String()
}

func (a *agent) timeStoppedRanks() {
	for _, rank := range a.ranks {
		if !rank.stopped {
			continue
		}
		if rank.stoppedFor += link.Tick; rank.stoppedFor > a.timeout && !a.failed {
			a.fail(failure{Text: fmt.Sprintf("%s has been stopped for %v (--timeout)", rank.name, a.timeout)})
		}
	}
}

func (a *agent) fail(f failure) {
	a.failed = true
	a.link.send(message{Kind: msgFailure, Failure: &f})
}
