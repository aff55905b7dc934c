package main

import (
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave/internal/job/launch"
)

func resolveLaunch(t *testing.T, line string) launch.Config {
	t.Helper()
	var f launchFlags
	cmd := &cobra.Command{}
	f.register(cmd)
	if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
		t.Fatal(err)
	}
	if err := f.resolve(cmd.Flags().Args(), cmd.ArgsLenAtDash() == 0); err != nil {
		t.Fatal(err)
	}
	return f.config
}

func TestLaunchGivesLocalRankOnlyAsDeepSpeedWould(t *testing.T) {
	words := strings.Fields
	for line, want := range map[string]launch.Program{
		"--num-gpus 2 a.py --num-gpus 3 -- x": {Args: words("a.py --num-gpus 3 -- x"), Python: true, LocalRank: true},
		"--module a.b x":                      {Args: words("a.b x"), Python: true, Module: true, LocalRank: true},
		"--no-local-rank a.py":                {Args: words("a.py"), Python: true},
		"-- a.py":                             {Args: words("a.py"), Python: true},
		"--no-python ./a.py":                  {Args: words("./a.py")},
		"python a.py":                         {Args: words("python a.py")},
		"cleave generate -h":                  {Args: words("cleave generate -h")},
	} {
		if got := resolveLaunch(t, line).Program; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}

func TestLaunchSettings(t *testing.T) {
	t.Setenv("PASSED", "on")
	got := resolveLaunch(t, "--timeout 90 --grace 30 --bind-core-list 0,2-3 --ssh-port 22 --ssh-option A=b,c --env PASSED --env X=1,2 p")
	want := launch.Config{
		Program: launch.Program{Args: []string{"p"}}, Timeout: 90 * time.Second, Grace: 30 * time.Second,
		Bind: true, Cores: []int{0, 2, 3},
		SSHArgs: []string{"-p", "22", "-o", "A=b,c"}, Env: []string{"PASSED=on", "X=1,2"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func wantUsageError(t *testing.T, cmd *cobra.Command, line, want string) {
	t.Helper()
	cmd.SetArgs(append([]string{}, strings.Fields(line)...))
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	if err := cmd.Execute(); !errors.As(err, new(usageError)) || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want a usage error with %q", line, err, want)
	}
}

func TestLaunchWrongUsage(t *testing.T) {
	for line, want := range map[string]string{
		"":                           "name a program",
		"--num-gpus 0 p":             "--num_gpus",
		"--num-accelerators 99999 p": "--num_gpus",
		"--num-nodes 99999 p":        "--num_nodes",
		"--no-ssh p":                 "needs --node_rank",
		"--node-rank 1 p":            "needs --no_ssh",
		"--no-ssh --node-rank 999 p": "--node_rank 999",
		"--master-port 70000 p":      "--master_port",
		"--bind-core-list 3-1 p":     "--bind_core_list",
		"--include nowhere p":        `unknown host "nowhere"`,
		"--env NO_SUCH_VARIABLE p":   "NO_SUCH_VARIABLE",
	} {
		wantUsageError(t, newLaunchCommand(), line, want)
	}
}
