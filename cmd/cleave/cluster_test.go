package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cleave/cleave/internal/testkit/testhosts"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testoneccl"
)

// A cluster is some hosts that have cleave and oneCCL.
type cluster struct {
	*testing.T
	hosts []*testhosts.Host
	// cleave is a script that runs this binary as the command, in any environment.
	cleave string
}

func newCluster(t *testing.T, hosts int) cluster {
	t.Parallel()
	root := testoneccl.Root(t)
	c := cluster{t, testhosts.Start(t, hosts), filepath.Join(t.TempDir(), "cleave")}
	self, err := os.Executable()
	script := fmt.Sprintf("#!/bin/sh\n%s=1 HF_HUB_OFFLINE=1 CCL_ROOT='%s' exec '%s' \"$@\"\n", asCommand, root, self)
	// Another test's fork could hold a file that this process wrote open, and so keep it from running.
	write := exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, c.cleave, script)
	if err != nil || write.Run() != nil {
		t.Fatal("cannot write", c.cleave, err)
	}
	return c
}

// words splits a line, in which "cleave" stands for the command.
func (c cluster) words(line string) []string {
	words := strings.Fields(line)
	for i, word := range words {
		if word == "cleave" {
			words[i] = c.cleave
		}
	}
	return words
}

// launch begins a line that starts a job over ssh.
func (c cluster) launch(slots ...int) string {
	return "cleave launch --remote_cleave cleave --hostfile " + testhosts.Hostfile(c, c.hosts, slots...) + " -- "
}

// A process is a command that is running on a host.
type process struct {
	cluster
	*exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr strings.Builder
}

func (c cluster) start(host int, line string, more ...string) *process {
	c.Helper()
	words := append(c.words(line), more...)
	p := &process{cluster: c, Cmd: c.hosts[host].Command(words[0], words[1:]...)}
	p.Stderr, p.SysProcAttr = &p.stderr, &syscall.SysProcAttr{Setpgid: true}
	p.stdin, _ = p.StdinPipe()
	stdout, _ := p.StdoutPipe()
	if err := p.Start(); err != nil {
		c.Fatal(err)
	}
	p.stdout = bufio.NewReader(stdout)
	watchdog := time.AfterFunc(3*time.Minute, func() { _ = syscall.Kill(-p.Process.Pid, syscall.SIGKILL) })
	c.Cleanup(func() { watchdog.Stop() })
	return p
}

func (p *process) wait() outcome {
	stdout, _ := io.ReadAll(p.stdout)
	_ = p.Wait() // the outcome has the status
	return outcome{string(stdout), p.stderr.String(), p.ProcessState.ExitCode()}
}

func (p *process) succeed() string {
	p.Helper()
	p.stdin.Close()
	got := p.wait()
	if got.status != 0 || got.stderr != "" {
		p.Fatalf("%v: %+v", p.Args, got)
	}
	return got.stdout
}

// fail requires status 1 and the given texts on stderr.
func (p *process) fail(texts ...string) (lines int) {
	p.Helper()
	got := p.wait()
	if got.status != 1 || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got.stderr, text) }) {
		p.Errorf("status %d and %q, want 1 and %q", got.status, got.stderr, texts)
	}
	return strings.Count(got.stderr, "\n")
}

func (p *process) failInOneLine(texts ...string) {
	p.Helper()
	if p.fail(texts...) != 1 {
		p.Errorf("want one line: %s", &p.stderr)
	}
}

// running waits for the first output.
func (p *process) running() *process {
	p.Helper()
	if _, err := p.stdout.ReadByte(); err != nil {
		p.Fatalf("%v: %+v", p.Args, p.wait())
	}
	return p
}

// awaitQuiet requires that every process ends.
func (c cluster) awaitQuiet() {
	c.Helper()
	for _, host := range c.hosts {
		for begun := time.Now(); len(host.Processes()) > 0; time.Sleep(20 * time.Millisecond) {
			if time.Since(begun) > time.Minute {
				c.Fatalf("%s still has %v", host.Name, host.Processes())
			}
		}
	}
}

// ranks lists the ranks on a host.
func (c cluster) ranks(host int) (pids []int) {
	for pid, line := range c.hosts[host].Processes() {
		if words := strings.Fields(line); len(words) > 1 && (words[1] == "generate" || words[1] == "rank") {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

func (c cluster) signal(signal syscall.Signal, pids ...int) {
	c.Helper()
	if len(pids) == 0 {
		c.Fatal("no process to signal")
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // the end of one may have ended the next
	}
}

var endless = "cleave generate -m " + tinyModel("bloom") + " --ids 1 --ignore-eos --max-new-tokens 1000000"

// beams is a beam search whose result transformers has given.
func (c cluster) beams(model string) string {
	answers := testmodel.ReadAnswers(c, tinyModel(model))
	return fmt.Sprintf("cleave generate -m %s --dtype fp32 --ids %s --num-beams 4 --ignore-eos --max-new-tokens %d",
		tinyModel(model), joinIDs(answers.PromptIDs), len(answers.Beam4))
}

func (p *process) wantBeams(model string) {
	p.Helper()
	if got, want := p.succeed(), joinIDs(testmodel.ReadAnswers(p.T, tinyModel(model)).Beam4)+"\n"; got != want {
		p.Errorf("%v: got %q, want %q", p.Args, got, want)
	}
}
