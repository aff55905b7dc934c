package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// livingInGroup lists the processes of a process group that are not zombies.
func livingInGroup(group int) []int {
	var pids []int
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // empty if the process has gone
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) > 2 && fields[0] != "Z" && fields[2] == strconv.Itoa(group) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestRanksEndTogether(t *testing.T) {
	for name, c := range map[string]struct {
		victim func(leader, child int) int
		signal syscall.Signal
		status int
		stderr string
	}{
		"a killed rank":    {func(_, child int) int { return child }, syscall.SIGKILL, 1, "killed"},
		"a rank's SIGTERM": {func(_, child int) int { return child }, syscall.SIGTERM, 1, "rank"},
		"a killed leader":  {func(leader, _ int) int { return leader }, syscall.SIGKILL, -1, ""},
		"Ctrl-C":           {func(leader, _ int) int { return -leader }, syscall.SIGINT, 130, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var stderr bytes.Buffer
			command := cleaveCommand(t, "generate", "-m", tinyModel("bloom"), "--ranks", "3", "--ids", "1", "--ignore-eos", "--max-new-tokens", "1000000")
			command.Stderr, command.SysProcAttr = &stderr, &syscall.SysProcAttr{Setpgid: true}
			stdout, err := command.StdoutPipe()
			if err == nil {
				err = command.Start()
			}
			if err == nil {
				_, err = stdout.Read(make([]byte, 1))
			}
			if err != nil {
				t.Fatal(err)
			}
			leader := command.Process.Pid
			defer time.AfterFunc(time.Minute, func() { _ = syscall.Kill(-leader, syscall.SIGKILL); panic("the job hangs") }).Stop()
			pids := livingInGroup(leader)
			if len(pids) != 3 {
				t.Fatalf("the job has the processes %v", pids)
			}
			child := pids[0]
			if child == leader {
				child = pids[1]
			}
			if err := syscall.Kill(c.victim(leader, child), c.signal); err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, stdout)
			_ = command.Wait() // the status is checked below
			got := fmt.Sprint(command.ProcessState.ExitCode(), " ", strings.Count(stderr.String(), "\n"))
			if want := fmt.Sprint(c.status, " ", min(len(c.stderr), 1)); got != want || !strings.Contains(stderr.String(), c.stderr) {
				t.Errorf("status and lines are %s, want %s: %s", got, want, &stderr)
			}
			for len(livingInGroup(leader)) > 0 {
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
}
