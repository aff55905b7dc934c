package launch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cleave/cleave/internal/testkit/testhosts"
)

func TestOverSSH(t *testing.T) {
	t.Parallel()
	hosts := testhosts.Start(t, 3)
	here := hosts[0].Command
	remote := []Host{host("host1", 1), host("host2", 1)}

	t.Run("uneven hosts, the first one here", func(t *testing.T) {
		listed := must(ReadHostfile(testhosts.Hostfile(t, hosts[:2], 1, 2)))
		j := newJob(t, here, settings{Hosts: listed, Args: shell(printPlace + ` $(hostname) $(pwd) $HF_HOME ${PRIVATE:-unset}`)})
		j.Env = append(j.Env, "HF_HOME=/models", "PRIVATE=here")
		j.start().wantLines(
			"0/3 0/1/1 0/2 192.0.2.10 host0 "+j.Dir+" /models here",
			"1/3 0/2/2 1/2 192.0.2.10 host1 "+j.Dir+" /models unset",
			"2/3 1/2/2 1/2 192.0.2.10 host1 "+j.Dir+" /models unset")
	})
	t.Run("the master is the first host, not the launcher's", func(t *testing.T) {
		newJob(t, here, settings{Hosts: remote, Args: shell(`echo $MASTER_ADDR:$MASTER_PORT`)}).start().
			wantLines("192.0.2.11:29500", "192.0.2.11:29500")
	})
	t.Run("arguments arrive as typed", func(t *testing.T) {
		newJob(t, here, settings{Hosts: remote, Args: echoAwkward}).start().wantLines(awkwardHex, awkwardHex)
	})
	t.Run("an only host runs here unless forced", func(t *testing.T) {
		s := settings{Hosts: remote[:1], Args: []string{"hostname"}}
		newJob(t, here, s).start().wantLines("host0")
		s.ForceMulti = true
		newJob(t, here, s).start().wantLines("host1")
	})
	t.Run("streams survive a reader slower than the timeout", func(t *testing.T) {
		input := bytes.Repeat([]byte("0123456789\x00\xff\r\n"), 100_000)
		j := newJob(t, here, settings{Hosts: remote, Timeout: 2 * time.Second, Args: shell(`cat; echo done $RANK >&2`)})
		j.Stdin, j.Stdout = bytes.NewReader(input), nil
		pipe := must(j.StdoutPipe())
		j.start()
		time.Sleep(3 * time.Second)
		output := must(io.ReadAll(pipe))
		_, stderr, err := j.wait()
		if err != nil || !bytes.Equal(output, input) || !strings.Contains(stderr, "done 0") || !strings.Contains(stderr, "done 1") {
			t.Errorf("got %d of %d bytes, %v: %s", len(output), len(input), err, stderr)
		}
	})
	t.Run("a talkative login and an awkward path", func(t *testing.T) {
		wrapper := filepath.Join(t.TempDir(), "it's cleave")
		script := fmt.Sprintf("#!/bin/sh\nprintf 'Welcome\\nno newline'\nexec '%s' \"$@\"\n", must(os.Executable()))
		writeFile(t, wrapper, script)
		newJob(t, here, settings{Hosts: remote, RemoteExecutable: wrapper, Args: []string{"hostname"}}).start().
			wantLines("host1", "host2")
	})
	t.Run("no rank starts if a host refuses", func(t *testing.T) {
		j := newJob(t, here, settings{Hosts: []Host{host("host0", 1), host("host1", 2)},
			SSHArgs: []string{"-p", "2222"}, Args: []string{"touch", "started"}})
		j.start().wantFailure("cannot start ranks 1-2 on host1", "Connection refused")
		if files := must(os.ReadDir(j.Dir)); len(files) > 0 {
			t.Errorf("a rank ran: %v", files)
		}
	})
	t.Run("cleave is missing there", func(t *testing.T) {
		newJob(t, here, settings{Hosts: remote, RemoteExecutable: "/no/cleave", Args: []string{"true"}}).start().
			wantFailure("/no/cleave", "--remote_cleave")
	})
	t.Run("the token is on no command line", func(t *testing.T) {
		j := newJob(t, here, settings{Hosts: remote, Args: lingering})
		j.Env = append(j.Env, "CLEAVE_JOB_TOKEN=a-secret")
		for _, pid := range j.start().awaitRanks(2) {
			if !bytes.Contains(must(os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))), []byte("CLEAVE_JOB_TOKEN=a-secret\x00")) {
				t.Error("a rank lacks the token")
			}
		}
		if lines := fmt.Sprint(hosts[0].Processes(), hosts[1].Processes()); strings.Contains(lines, "a-secret") {
			t.Errorf("the token shows: %s", lines)
		}
		kill(t, -j.Process.Pid, syscall.SIGINT)
		j.wantFailure("ended the job")
	})
}

func TestNothingOutlivesALossOverSSH(t *testing.T) {
	t.Parallel()
	for target, want := range map[string]string{
		"rank":     "rank 3 on host1 was killed by SIGKILL",
		"agent":    "lost ranks 2-3 on host1",
		"guard":    "lost ranks 2-3 on host1",
		"ssh":      "lost ranks 2-3 on host1",
		"launcher": "",
		"link":     "lost ranks 2-3 on host1: no answer for 2s",
	} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			hosts := testhosts.Start(t, 2)
			s := settings{Hosts: []Host{host("host0", 2), host("host1", 2)}, Args: lingering}
			if target == "link" {
				s.Timeout = 2 * time.Second
			}
			j := newJob(t, hosts[0].Command, s).start()
			ranks := j.awaitRanks(4)
			switch target {
			case "rank":
				kill(t, ranks[3], syscall.SIGKILL)
			case "ssh":
				kill(t, findProcess(t, hosts[0].Processes(), "'ssh-guard'"), syscall.SIGKILL)
			case "launcher":
				kill(t, j.Process.Pid, syscall.SIGKILL)
			case "link":
				hosts[1].Cut()
			default:
				kill(t, findProcess(t, hosts[1].Processes(), placeSSH+target), syscall.SIGKILL)
			}
			j.wantFailure(want)
			for _, h := range hosts {
				wantNone(t, h.Processes)
			}
		})
	}
}

func TestOneHostOpensNoPort(t *testing.T) {
	t.Parallel()
	h := testhosts.Start(t, 1)[0]
	sockets := func() string { return string(must(h.Command("ss", "-Htuna").Output())) }
	before := sockets()
	j := newJob(t, h.Command, settings{Hosts: local(2), Args: lingering}).start()
	j.awaitRanks(2)
	if during := sockets(); during != before {
		t.Errorf("sockets before:\n%s\nduring:\n%s", before, during)
	}
	kill(t, j.Process.Pid, syscall.SIGTERM)
	j.wantFailure("ended the job")
}
