package launch

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cleave/cleave/internal/job/topology"
)

const printPlace = `echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_SIZE/$LOCAL_WORLD_SIZE $CROSS_RANK/$CROSS_SIZE $MASTER_ADDR`

func TestVariables(t *testing.T) {
	j := newJob(t, exec.Command, settings{Hosts: []Host{{"localhost", []int{0, 2}}},
		Args: shell(printPlace + ` $CUDA_VISIBLE_DEVICES $CLEAVE_JOB_TOKEN ${CLEAVE_BOUND:-unbound}`)})
	j.Env = append(j.Env, "RANK=7", "CLEAVE_BOUND=1", "CLEAVE_JOB_TOKEN=kept")
	j.start().wantLines("0/2 0/2/2 0/1 127.0.0.1 0,2 kept unbound", "1/2 1/2/2 0/1 127.0.0.1 0,2 kept unbound")
}

// torch.distributed's env:// start-up reads these four. Rank 0 opens the port, unless it is told
// that torchrun has.
func TestVariablesOfTorchDistributed(t *testing.T) {
	j := newJob(t, exec.Command, settings{Hosts: local(2), Args: lingering})
	j.Env = append(j.Env, "MASTER_ADDR=stale", "MASTER_PORT=1", "TORCHELASTIC_USE_AGENT_STORE=True")
	ranks, masters := map[string]bool{}, map[string]bool{}
	for _, pid := range j.start().awaitRanks(2) {
		env := envOf(strings.ReplaceAll(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)))), "\x00", " "))
		ranks[env("RANK")+"/"+env("WORLD_SIZE")+env("TORCHELASTIC_USE_AGENT_STORE")] = true
		masters[net.JoinHostPort(env("MASTER_ADDR"), env("MASTER_PORT"))] = true
	}
	if !ranks["0/2"] || !ranks["1/2"] || len(masters) != 1 {
		t.Fatalf("ranks %v meet at %v", ranks, masters)
	}
	for master := range masters {
		if !strings.HasPrefix(master, loopback+":") || strings.HasSuffix(master, ":1") {
			t.Fatalf("the master is %s", master)
		}
		must(net.Listen("tcp", master)).Close()
	}
	kill(t, j.Process.Pid, syscall.SIGTERM)
	j.wantFailure("ended the job")
}

func TestRanksHaveTheirGraceToLeave(t *testing.T) {
	slow := shell(`trap 'sleep 4.5; echo left >&2; exit 1' TERM; kill $(cat launcher); while :; do sleep 0.1; done`)
	j := newJob(t, exec.Command, settings{Hosts: local(1), Grace: patient / 2, Args: slow})
	j.Path, j.Args = "/bin/sh", append(shell(`echo $$ >launcher; exec "$@"`), j.Args...)
	j.start().wantFailure("left", "ended the job")
}

func TestArgumentsArriveAsTyped(t *testing.T) {
	newJob(t, exec.Command, settings{Hosts: local(1), Args: echoAwkward}).start().wantLines(awkwardHex)
}

func TestOnlyRankZeroReadsInput(t *testing.T) {
	j := newJob(t, exec.Command, settings{Hosts: local(3), Args: shell(`[ $RANK = 0 ] && sleep 0.1; echo "$RANK:$(cat)"`)})
	j.Stdin = strings.NewReader("input")
	j.start().wantLines("0:input", "1:", "2:")
}

func TestNoSSHStartsOneHost(t *testing.T) {
	newJob(t, exec.Command, settings{Hosts: []Host{host("a", 1), host("b", 2)}, NoSSH: true, NodeRank: 1,
		Args: shell(printPlace + ` $MASTER_PORT ${CLEAVE_JOB_TOKEN:-none}`)},
	).start().wantLines("1/3 0/2/2 1/2 a 29500 none", "2/3 1/2/2 1/2 a 29500 none")
}

func TestTwoJobsDifferInTokenAndPort(t *testing.T) {
	var jobs []*testJob
	seen := map[string]bool{}
	for range 2 {
		j := newJob(t, exec.Command, settings{Hosts: local(2), Args: lingering}).start()
		for _, pid := range j.awaitRanks(2) {
			for entry := range strings.SplitSeq(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)))), "\x00") {
				if strings.HasPrefix(entry, "MASTER_PORT=") || strings.HasPrefix(entry, "CLEAVE_JOB_TOKEN=") {
					seen[entry] = true
				}
			}
		}
		jobs = append(jobs, j)
	}
	if len(seen) != 4 {
		t.Errorf("want a port and a token for each job, got %v", seen)
	}
	for _, j := range jobs {
		kill(t, j.Process.Pid, syscall.SIGTERM)
		j.wantFailure("ended the job")
	}
}

func TestBinding(t *testing.T) {
	cpus := must(topology.Read()).CPUs()
	last := cpus[len(cpus)-1]
	show := shell(`echo $RANK $(sed -n 's/Cpus_allowed_list://p' /proc/$$/status) $OMP_NUM_THREADS $CLEAVE_BOUND $CLEAVE_CROWDED`)
	newJob(t, exec.Command, settings{Hosts: local(2), Bind: true, Cores: []int{last}, Args: show}).start().
		wantLines(fmt.Sprintf("0 %d 1 1 1", last), fmt.Sprintf("1 %d 1 1 1", last))
	newJob(t, exec.Command, settings{Hosts: local(1), Bind: true, Cores: []int{last + 1}, Args: show}).start().
		wantFailure(fmt.Sprintf("CPU %d is not among the allowed", last+1))
}

func TestUnprivilegedUser(t *testing.T) {
	j := newJob(t, exec.Command, settings{Hosts: local(8), Bind: true, Args: shell(`[ $RANK != 7 ] || id -u`)})
	user := os.Getuid()
	if user == 0 {
		user = 65534
		j.Dir = must(os.MkdirTemp("", "cleave-test"))
		defer os.RemoveAll(j.Dir)
		binary := must(os.ReadFile(j.Path))
		j.Path = filepath.Join(j.Dir, "cleave")
		j.Args[0] = j.Path
		if os.Chmod(j.Dir, 0o755) != nil || os.WriteFile(j.Path, binary, 0o755) != nil {
			t.Fatal("cannot copy the test binary")
		}
		j.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	j.start().wantLines(fmt.Sprint(user))
}

func TestMissingProgram(t *testing.T) {
	newJob(t, exec.Command, settings{Hosts: local(2), Args: []string{"no-such-program"}}).start().
		wantFailure("cannot start ranks 0-1 on localhost", "no-such-program")
}

func TestAFailureQuotesANameAsTyped(t *testing.T) {
	program := writeFile(t, filepath.Join(t.TempDir(), "é\xff"), "no program")
	newJob(t, exec.Command, settings{Hosts: local(1), Args: []string{program}}).start().wantFailure(program)
}

func TestAnAgentThatCannotBeUnderstoodEndsTheJob(t *testing.T) {
	for says, want := range map[string]string{
		greetingPrefix + "3\n": "cannot start rank 0 on a: its cleave is another version than this one",
		greeting + "Welcome\n": "cannot start rank 0 on a",
	} {
		bin := t.TempDir()
		writeFile(t, filepath.Join(bin, "ssh"), "#!/bin/sh\nprintf '"+says+"'\nexec cat >/dev/null\n")
		j := newJob(t, exec.Command, settings{Hosts: []Host{host("a", 1)}, ForceMulti: true, Args: []string{"true"}})
		j.Env = append(j.Env, "PATH="+bin+":"+os.Getenv("PATH"))
		j.start().wantFailure(want)
	}
}

func TestSuccessWaitsForEveryRankAndLeavesNoDaemon(t *testing.T) {
	t.Parallel()
	j := newJob(t, exec.Command, settings{Hosts: local(2), Args: shell(`setsid sleep 600 & sleep 0.$((5*RANK)); echo $RANK`)})
	j.start().wantLines("0", "1")
	if left := j.processes(); len(left) > 0 {
		t.Errorf("processes left: %v", left)
	}
}

func TestFailureEndsRanksThatIgnoreSIGTERM(t *testing.T) {
	t.Parallel()
	script := `trap '' TERM; [ $RANK = 0 ] && touch ready && sleep 600; until [ -e ready ]; do sleep 0.05; done; exit 3`
	newJob(t, exec.Command, settings{Hosts: local(2), Args: shell(script)}).start().
		wantFailure("rank 1 on localhost exited with status 3")
}

func TestAKilledRankIsBlamedBeforeThoseThatReact(t *testing.T) {
	s := supervisor{}
	s.fail(&failure{Text: "rank 0 exited", Secondary: true})
	s.fail(&failure{Text: "rank 1 was killed"})
	s.fail(&failure{Text: "rank 2 was killed"})
	if s.cause.Text != "rank 1 was killed" {
		t.Errorf("blamed %q", s.cause)
	}
}

func TestNothingOutlivesASignal(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		target string
		signal syscall.Signal
		want   string
	}{
		{"rank", syscall.SIGKILL, "rank 1 on localhost was killed by SIGKILL"},
		{"rank", syscall.SIGSTOP, "rank 1 on localhost has been stopped for 2s"},
		{"agent", syscall.SIGKILL, "lost ranks 0-1 on localhost"},
		{"agent", syscall.SIGSTOP, "lost ranks 0-1 on localhost: no answer for 2s"},
		{"guard", syscall.SIGKILL, "lost ranks 0-1 on localhost"},
		{"launcher", syscall.SIGKILL, ""},
		{"launcher", syscall.SIGTERM, "ended the job"},
		{"group", syscall.SIGINT, "ended the job"},
		{"group", syscall.SIGKILL, ""},
	} {
		t.Run(test.target+" "+test.signal.String(), func(t *testing.T) {
			t.Parallel()
			s := settings{Hosts: local(2), Args: lingering}
			if test.signal == syscall.SIGSTOP {
				s.Timeout = 2 * time.Second
			}
			j := newJob(t, exec.Command, s).start()
			ranks := j.awaitRanks(2)
			pid, ok := map[string]int{"rank": ranks[1], "launcher": j.Process.Pid, "group": -j.Process.Pid}[test.target]
			if !ok {
				pid = findProcess(t, j.processes(), placeLocal+test.target)
			}
			kill(t, pid, test.signal)
			j.wantFailure(test.want)
		})
	}
}

func TestProgramCommand(t *testing.T) {
	bin := t.TempDir()
	python := writeFile(t, filepath.Join(bin, "python"), "")
	t.Setenv("PATH", bin)
	for want, p := range map[string]Program{
		"-u a.py --local_rank=3 x": {Args: []string{"a.py", "x"}, Python: true, LocalRank: true},
		"-u -m a.b x":              {Args: []string{"a.b", "x"}, Python: true, Module: true},
	} {
		path, args, err := p.command(3)
		if err != nil || path != python || strings.Join(args[1:], " ") != want {
			t.Errorf("got %s %q, %v; want %s", path, args, err, want)
		}
	}
}
