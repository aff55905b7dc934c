package main

import (
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestALaunchedServerDrains(t *testing.T) {
	command := cleaveCommand(t, "launch", "--num_gpus", "2", "--grace", "50", "--", os.Args[0], "serve", "-m", tinyModel("bloom"), "--port", "0")
	stderr := startInGroup(t, command, command.StderrPipe)
	line, _ := stderr.ReadString('\n')
	_, port, _ := strings.Cut(strings.TrimSpace(line), "http://127.0.0.1:")
	const request = `{"prompt": [1], "stream": true, "ignore_eos": true, "max_tokens": 500}`
	response, err := http.Post("http://127.0.0.1:"+port+"/v1/completions", "application/json", strings.NewReader(request))
	if err != nil {
		t.Fatal(line, err)
	}
	defer response.Body.Close()
	if err := command.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	events, _ := io.ReadAll(response.Body)
	said, _ := io.ReadAll(stderr)
	_ = command.Wait() // the status is checked below
	if status := command.ProcessState.ExitCode(); status != 143 || len(said) > 0 || !strings.Contains(string(events), "[DONE]") {
		t.Errorf("status %d, stderr %q, and the events end with %q", status, said, events[max(len(events)-200, 0):])
	}
}

func TestStrayVariablesAreNamed(t *testing.T) {
	t.Setenv("WORLD_SIZE", "2")
	t.Setenv("CLEAVE_JOB_TOKEN", t.TempDir())
	t.Setenv("RANK", "1")
	if got := runCleave(t, "", "report"); got.status != 0 || !strings.Contains(got.stderr, "unset RANK") {
		t.Errorf("report: got %+v", got)
	}
	t.Setenv("RANK", "0")
	got := runCleave(t, "", "score", "-m", tinyModel("bloom"), "--ids", "1,2", "--timeout", "1")
	if got.status != 1 || !strings.Contains(got.stderr, "unset RANK") {
		t.Errorf("score: got %+v", got)
	}
}

func TestALaunchedBenchPrintsOnce(t *testing.T) {
	got := succeed(t, "", "launch", "--num_gpus", "2", "--", os.Args[0], "bench", "-m", tinyModel("bloom"), "--rounds", "1", "--new-tokens", "1000", "--json")
	if strings.Count(got, "\n") != 1 || !strings.Contains(got, `"ranks":2`) {
		t.Errorf("got %q", got)
	}
}
