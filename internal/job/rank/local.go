package rank

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/cleave/cleave/internal/job/rendezvous"
)

const (
	// childVariable tells a child process its rank, the job's size, its timeout and its token.
	childVariable = "CLEAVE_CHILD_RANK"
	childFormat   = "%d/%d/%d/%s"
	// exitGrace is how long a child may take to leave before it is killed.
	exitGrace = 2 * time.Second
)

// children are the ranks that the leader started on its own host.
type children struct {
	running   sync.WaitGroup
	processes []*os.Process
}

// orders tell the children what to do.
type orders struct {
	Options
	// Measure asks for MeasureAllReduce in place of a model.
	Measure bool
}

// startJob starts the ranks but the first: as processes if there is a command, and as threads of
// this process if not.
func startJob(ctx context.Context, o orders) (*Job, error) {
	j := &Job{}
	config := rendezvous.OnHost(0, o.Ranks, rand.Text())
	config.Timeout, config.Grace = o.Timeout, time.Second // a child's exit status says more than its hanging up
	lost, lose := context.WithCancelCause(context.Background())
	starting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(lost, func() { stop(context.Cause(lost)) })
	for rank := 1; rank < o.Ranks && lost.Err() == nil; rank++ {
		child := config
		child.Rank, child.Grace = rank, 0
		if len(o.Command) > 0 {
			j.children.startProcess(child, o.Command, lose)
		} else {
			j.children.running.Go(func() { _ = obey(lost, child) }) // the leader gets the error through the group
		}
	}
	var err error
	if j.group, err = rendezvous.Join(starting, config); err != nil {
		lose(err)
		j.children.wait(true)
		return nil, err
	}
	context.AfterFunc(lost, func() { j.group.End(context.Cause(lost)) })
	context.AfterFunc(j.Context(), func() { lose(j.group.Err()) })
	if _, err := rendezvous.Exchange(j.group, o); err != nil {
		defer j.Close()
		return nil, j.Fail(err)
	}
	return j, nil
}

// startProcess tells lose when the child ends, or cannot start.
func (c *children) startProcess(config rendezvous.Config, command []string, lose func(error)) {
	child := exec.Command(command[0], command[1:]...)
	child.Env = append(os.Environ(), childVariable+"="+fmt.Sprintf(childFormat, config.Rank, config.Size, int64(config.Timeout), config.Token))
	child.Stderr = os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	c.running.Go(func() {
		// The death signal comes when the thread that started the child ends, so it has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := child.Start()
		if started <- err; err != nil {
			return
		}
		_ = child.Wait() // ProcessState says the same
		host, _ := os.Hostname()
		lose(fmt.Errorf("rank %d on %s (process %d) ended: %v", config.Rank, host, child.Process.Pid, child.ProcessState))
	})
	if err := <-started; err != nil {
		lose(fmt.Errorf("start rank %d: %w", config.Rank, err))
		return
	}
	c.processes = append(c.processes, child.Process)
}

// wait returns once every child of a job that has ended is gone.
func (c *children) wait(failed bool) {
	grace := exitGrace
	if failed {
		grace = 0 // one may be stopped
	}
	defer time.AfterFunc(grace, func() {
		for _, process := range c.processes {
			_ = process.Kill() // it may have ended
		}
	}).Stop()
	c.running.Wait()
}

// FollowParent runs the rank that the parent process started this one for. The parent reports
// whatever goes wrong in the job, unless it is the one that has stopped.
func FollowParent() error {
	var rank, size int
	var timeout time.Duration
	var token string
	if _, err := fmt.Sscanf(os.Getenv(childVariable), childFormat, &rank, &size, &timeout, &token); err != nil {
		return errors.New("this process was not started as a rank")
	}
	config := rendezvous.OnHost(rank, size, token)
	config.Timeout = timeout
	if err := obey(context.Background(), config); rank == 1 && errors.Is(err, rendezvous.ErrSilent) {
		return err
	}
	return nil
}

// obey is the life of a child. The context covers only its joining.
func obey(ctx context.Context, config rendezvous.Config) error {
	group, err := rendezvous.Join(ctx, config)
	if err != nil {
		return err
	}
	return (&Job{group: group}).run(context.Background(), func(m *member) error {
		all, err := rendezvous.Exchange(group, orders{})
		if err != nil {
			return err
		}
		options := all[0].Options
		options.Warn = func(string) {} // the leader, on the same host, gives the same warnings
		if all[0].Measure {
			_, err := m.measure(options)
			return err
		}
		return m.follow(options)
	})
}
