package rank

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/cleave/cleave/ccl"
)

const (
	// childVariable tells a child process its rank, the group's size and how long to poll.
	childVariable = "CLEAVE_CHILD_RANK"
	childFormat   = "%d/%d/%d"
	// segmentFD is where a child finds the shared memory.
	segmentFD = 3
	// exitGrace is how long a child may take to leave before it is killed.
	exitGrace = 2 * time.Second
)

// followers are the ranks that the leader started on its own host.
type followers struct {
	running   sync.WaitGroup
	processes []*os.Process
}

// start joins rank 0 to a new group, and starts the other ranks: as processes if there is a
// command, and as threads of this process if not.
func (f *followers) start(places []Place, command []string) (*ccl.Comm, error) {
	size := len(places)
	segment, err := ccl.NewSegment(size)
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	leader, err := ccl.JoinSegment(segment, 0, size, places[0].spin())
	if err != nil {
		return nil, err
	}
	for rank := 1; rank < size && err == nil; rank++ {
		if len(command) > 0 {
			err = f.startProcess(leader, segment, rank, places[rank].spin(), command)
		} else if comm, joinErr := ccl.JoinSegment(segment, rank, size, places[rank].spin()); joinErr != nil {
			err = joinErr
		} else {
			f.running.Go(func() { _ = follow(comm) }) // the leader gets the error through the group
		}
	}
	if err != nil {
		leader.Close()
		return nil, err
	}
	return leader, nil
}

func (f *followers) startProcess(leader *ccl.Comm, segment *os.File, rank int, spin time.Duration, command []string) error {
	child := exec.Command(command[0], command[1:]...)
	child.Env = append(os.Environ(), childVariable+"="+fmt.Sprintf(childFormat, rank, leader.Size(), int64(spin)))
	child.ExtraFiles, child.Stderr = []*os.File{segment}, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	f.running.Go(func() {
		// The death signal comes when the thread that started the child ends, so it has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := child.Start()
		if started <- err; err == nil {
			_ = child.Wait() // ProcessState says the same
			leader.Abort(fmt.Errorf("rank %d (process %d) ended: %v", rank, child.Process.Pid, child.ProcessState))
		}
	})
	if err := <-started; err != nil {
		return fmt.Errorf("start rank %d: %w", rank, err)
	}
	f.processes = append(f.processes, child.Process)
	return nil
}

// wait returns once every follower of a closed group has ended.
func (f *followers) wait() {
	defer time.AfterFunc(exitGrace, func() {
		for _, process := range f.processes {
			_ = process.Kill() // it may have ended
		}
	}).Stop()
	f.running.Wait()
}

// FollowParent runs the rank that the parent process started this one for. The parent reports
// whatever goes wrong in the group.
func FollowParent() error {
	var rank, size int
	var spin time.Duration
	if _, err := fmt.Sscanf(os.Getenv(childVariable), childFormat, &rank, &size, &spin); err != nil {
		return errors.New("this process was not started as a rank")
	}
	segment := os.NewFile(segmentFD, "shared memory")
	comm, err := ccl.JoinSegment(segment, rank, size, spin)
	segment.Close()
	if err != nil {
		return err
	}
	var done sync.WaitGroup
	done.Go(func() { _ = follow(comm) })
	done.Wait()
	return nil
}
