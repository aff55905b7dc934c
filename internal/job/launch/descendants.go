package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/cleave/cleave/internal/job/link"
)

// DefaultGrace is the time between SIGTERM and SIGKILL, unless Config says otherwise.
const DefaultGrace = 2 * time.Second

// An exitHandler hears of a child that has been reaped.
type exitHandler func(pid int, status syscall.WaitStatus)

func ignoreExit(int, syscall.WaitStatus) {}

// endDescendants asks every process below this subreaper to end, then kills those that do not.
func endDescendants(grace time.Duration, exited exitHandler) {
	signalDescendants(syscall.SIGTERM, syscall.SIGCONT)
	if !awaitNoChildren(grace, exited) {
		killDescendants()
	}
}

// killDescendants repeats because a process may fork between being listed and being killed. It
// gives up on those that the kernel will not kill.
func killDescendants() {
	for range time.Minute / link.Tick {
		signalDescendants(syscall.SIGKILL)
		if awaitNoChildren(link.Tick, ignoreExit) {
			return
		}
	}
}

// awaitNoChildren reaps children until none is left, which for a subreaper means no descendant.
func awaitNoChildren(limit time.Duration, exited exitHandler) bool {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return true
		}
		if pid > 0 {
			exited(pid, status)
		} else {
			time.Sleep(5 * time.Millisecond)
		}
	}
	return false
}

func signalDescendants(signals ...syscall.Signal) {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The state and the parent follow the name, which may itself hold parentheses.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		var state string
		var parent int
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		for _, s := range signals {
			_ = syscall.Kill(queue[0], s) // it may have exited since
		}
		queue = append(queue, children[queue[0]]...)
	}
}
