package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// asCommand makes the test binary, and the ranks that it starts, behave as cleave.
const asCommand = "CLEAVE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

const tinyTokenizer = "../../internal/text/tokenizer/testdata/tiny"

func tinyModel(name string) string { return filepath.Join("../../testdata/conformance/models", name) }

// cleaveCommand runs cleave offline, with an empty cache.
func cleaveCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), self, args...)
	command.Env = append(os.Environ(), asCommand+"=1", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE="+t.TempDir())
	return command
}

type outcome struct {
	stdout, stderr string
	status         int
}

func runCleave(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := cleaveCommand(t, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// succeed returns the output of a command that has to exit 0 and keep stderr empty.
func succeed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	got := runCleave(t, stdin, args...)
	if got.status != 0 || got.stderr != "" {
		t.Fatalf("cleave %s: status %d: %s", strings.Join(args, " "), got.status, got.stderr)
	}
	return got.stdout
}
