package launch

import (
	"context"
	"encoding/base64"
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain lets the test binary stand in for cleave, as launcher and as helper.
func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) == 3 && os.Args[1] == "helper":
		err = Helper(os.Args[2])
	case len(os.Args) == 3 && os.Args[1] == "launcher":
		err = launcherMain(os.Args[2])
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// settings is the part of a Config that the tests vary.
type settings struct {
	Hosts             []Host
	Args              []string
	Bind              bool
	Cores             []int
	NoSSH, ForceMulti bool
	NodeRank          int
	SSHArgs           []string
	RemoteExecutable  string
	Timeout, Grace    time.Duration
}

func launcherMain(encoded string) error {
	var s settings
	if err := gob.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded))).Decode(&s); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), EndSignals()...)
	defer stop()
	return Run(ctx, Config{
		Hosts: s.Hosts, Program: Program{Args: s.Args}, Bind: s.Bind, Cores: s.Cores,
		NoSSH: s.NoSSH, NodeRank: s.NodeRank, ForceMulti: s.ForceMulti, SSHArgs: s.SSHArgs,
		RemoteExecutable: s.RemoteExecutable, Timeout: s.Timeout, Grace: s.Grace,
		Helper: []string{os.Args[0], "helper"}, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func host(name string, slots int) Host { return must(NewHost(name, slots)) }

func local(ranks int) []Host { return []Host{host("localhost", ranks)} }

func shell(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

// testJob is a launcher process with a directory of its own. All its descendants inherit a mark.
type testJob struct {
	*exec.Cmd
	t        *testing.T
	mark     string
	out, err string // files, which a leaked process cannot hold up as it would a pipe
}

func newJob(t *testing.T, command func(string, ...string) *exec.Cmd, s settings) *testJob {
	t.Helper()
	var encoded strings.Builder
	w := base64.NewEncoder(base64.StdEncoding, &encoded)
	if err := gob.NewEncoder(w).Encode(s); err != nil {
		t.Fatal(err)
	}
	w.Close()
	logs := t.TempDir()
	j := &testJob{Cmd: command(must(os.Executable()), "launcher", encoded.String()), t: t,
		mark: "CLEAVE_TEST_MARK=" + logs, out: filepath.Join(logs, "out"), err: filepath.Join(logs, "err")}
	j.Dir = t.TempDir()
	j.Env = []string{j.mark, "PATH=" + os.Getenv("PATH")}
	j.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out := must(os.OpenFile(j.out, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
	errs := must(os.OpenFile(j.err, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
	j.Stdout, j.Stderr = out, errs
	t.Cleanup(func() {
		out.Close()
		errs.Close()
		for pid := range j.processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return j
}

func (j *testJob) start() *testJob {
	j.t.Helper()
	if err := j.Start(); err != nil {
		j.t.Fatal(err)
	}
	return j
}

// patient bounds every wait, so that a hang fails the test. It is no claim about speed.
const patient = 40 * time.Second

func (j *testJob) wait() (stdout, stderr string, err error) {
	watchdog := time.AfterFunc(patient, func() { _ = j.Process.Kill() })
	err = j.Wait()
	if !watchdog.Stop() {
		j.t.Error("the launcher hung")
	}
	return string(must(os.ReadFile(j.out))), string(must(os.ReadFile(j.err))), err
}

// wantLines waits for success and compares the output's lines, in any order.
func (j *testJob) wantLines(want ...string) {
	j.t.Helper()
	stdout, stderr, err := j.wait()
	got := strings.Split(strings.TrimSuffix(stdout, "\n"), "\n")
	slices.Sort(got)
	if err != nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		j.t.Fatalf("got %q, want %q; %v: %s", got, want, err, stderr)
	}
}

// wantFailure waits for a failure that mentions all the parts, and then for every process to go.
func (j *testJob) wantFailure(parts ...string) {
	j.t.Helper()
	_, stderr, err := j.wait()
	if err == nil {
		j.t.Error("the job succeeded")
	}
	for _, part := range parts {
		if !strings.Contains(stderr, part) {
			j.t.Errorf("stderr lacks %q: %s", part, stderr)
		}
	}
	wantNone(j.t, j.processes)
}

// processes returns the command lines of the job's live processes, by id.
func (j *testJob) processes() map[int]string {
	found := map[int]string{}
	for _, entry := range must(os.ReadDir("/proc")) {
		env, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.Contains(string(env), j.mark+"\x00") {
			line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
			found[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return found
}

// lingering is a rank that never ends, with a child and a daemon that left its session and parent.
var lingering = shell(`(setsid sleep 600 &); sleep 600 & echo "$RANK $$"; wait`)

// awaitRanks returns the process ids that so many lingering ranks print, by rank.
func (j *testJob) awaitRanks(count int) []int {
	j.t.Helper()
	var text string
	if !eventually(func() bool { text = string(must(os.ReadFile(j.out))); return strings.Count(text, "\n") == count }) {
		j.t.Fatalf("ranks did not start: %s%s", text, must(os.ReadFile(j.err)))
	}
	pids := make([]int, count)
	for line := range strings.Lines(text) {
		var rank, pid int
		must(fmt.Sscan(line, &rank, &pid))
		pids[rank] = pid
	}
	return pids
}

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(patient); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if holds() {
			return true
		}
	}
	return false
}

func wantNone(t *testing.T, processes func() map[int]string) {
	t.Helper()
	if !eventually(func() bool { return len(processes()) == 0 }) {
		t.Errorf("processes left: %v", processes())
	}
}

// findProcess returns the id of the process whose command line ends with suffix.
func findProcess(t *testing.T, processes map[int]string, suffix string) int {
	t.Helper()
	for pid, line := range processes {
		if strings.HasSuffix(line, suffix) {
			return pid
		}
	}
	t.Fatalf("no %q among %v", suffix, processes)
	return 0
}

func kill(t *testing.T, pid int, s syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, s); err != nil {
		t.Fatal(err)
	}
}

// awkward arguments, and a program that prints them in a form that is easy to compare.
var (
	awkward     = []string{"", "two words", `'"\`, "$HOME `id` $(id) *", "a\nb", "--flag=;&|", "é\xff"}
	echoAwkward = shell(`printf '%s\0' "$@" | od -An -v -tx1 | tr -d ' \n' | xargs echo`, awkward...)
	awkwardHex  = fmt.Sprintf("%x", strings.Join(awkward, "\x00")+"\x00")
)
