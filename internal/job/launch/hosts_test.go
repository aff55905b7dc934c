package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

// outcome is the hosts, or the error, as text.
func outcome(hosts []Host, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(hosts)
}

func TestReadHostfile(t *testing.T) {
	const both = "[{a [0 1]} {b [0]}]"
	for text, want := range map[string]string{
		"a slots=2\nb slots=1\n":                              both,
		"\ufeffa slots=2\r\nb slots=1":                        both,
		"a slots=2\rb slots=1\r":                              both,
		"# all\n\n  a\tslots = 2 # big\nb\u00a0SLOTS=1  \n\n": both,
		"a slots=2 max_slots=8\nb slots=1":                    both,
		"\xff\xfea\x00\n\x00":                                 "[{a []}]",
		"me@a.example slots=1\nfd00::1 slots=1":               "[{me@a.example [0]} {fd00::1 [0]}]",
		"# none\n":                                            "lists no hosts",
		"a slots=1\nA slots=2":                                "line 2: host A is listed twice",
		"a slots=two":                                         `line 1: want "name slots=N"`,
		"a slots=2,5":                                         `line 1: want "name slots=N"`,
		"a:2":                                                 `line 1: want "name slots=N"`,
		"-v slots=1":                                          `line 1: want "name slots=N"`,
		"a slots=0":                                           "line 1: want 1 to 4096 ranks, not 0",
		"a slots=999999999":                                   "line 1: want 1 to 4096 ranks",
	} {
		if got := outcome(ReadHostfile(writeFile(t, filepath.Join(t.TempDir(), "hosts"), text))); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestSelection(t *testing.T) {
	hosts := []Host{host("a", 2), host("b", 3)}
	for selection, want := range map[Selection]string{
		{}:                           "[{a [0 1]} {b [0 1 2]}]",
		{Nodes: 1, RanksPerHost: 3}:  "[{a [0 1 2]}]",
		{Include: "b:2,0@a"}:         "[{a [0 1]} {b [0 2]}]",
		{Include: "a:5@a:1"}:         "[{a [1 5]}]",
		{Exclude: "b:1"}:             "[{a [0 1]} {b [0 2]}]",
		{Exclude: "a:0,1"}:           "[{b [0 1 2]}]",
		{Exclude: "a@b"}:             "leaves no slots",
		{Exclude: "a:2"}:             "host a has no slot 2",
		{Include: "c"}:               `unknown host "c"`,
		{Include: "a:"}:              "slots of a",
		{Include: "a", Exclude: "b"}: "cannot be used together",
		{Include: "a", Nodes: 1}:     "cannot be used with",
		{Nodes: 3}:                   "there are 2",
	} {
		if got := outcome(selection.Apply(hosts)); !strings.Contains(got, want) {
			t.Errorf("%+v: got %s, want %s", selection, got, want)
		}
	}
	bare := []Host{{Name: "a"}}
	if got := outcome(Selection{}.Apply(bare)); !strings.Contains(got, "give --num_gpus") {
		t.Errorf("a host without slots: %s", got)
	}
	if got := outcome(Selection{RanksPerHost: 1}.Apply(bare)); got != "[{a [0]}]" {
		t.Errorf("a host without slots, and --num_gpus: %s", got)
	}
}

func TestReadEnvFiles(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("DS_ENV_FILE", "")
	t.Chdir(t.TempDir())
	writeFile(t, filepath.Join(home, ".deepspeed_env"), "# note\r\nA=1\r\n")
	writeFile(t, ".deepspeed_env", "export B=\"x y\"\nA=a=b\n")
	if got := must(ReadEnvFiles()); !slices.Equal(got, []string{"A=1", "B=x y", "A=a=b"}) {
		t.Errorf("got %q", got)
	}
	t.Setenv("DS_ENV_FILE", writeFile(t, "other", "A=1\nnonsense\n"))
	if _, err := ReadEnvFiles(); err == nil || !strings.Contains(err.Error(), "other, line 2") {
		t.Errorf("got %v", err)
	}
}

func TestMasterAddressAvoidsAContainerBridge(t *testing.T) {
	hosts := []*hostLink{
		{task: task{Host: "a"}, hello: &hello{Addresses: []string{"172.17.0.1", "192.0.2.1"}}},
		{task: task{Host: "b"}, overSSH: true, hello: &hello{SSHClient: "192.0.2.1", SSHServer: "192.0.2.2"}},
	}
	if got := masterAddress(hosts); got != "192.0.2.1" {
		t.Errorf("got %s", got)
	}
}

func FuzzHostfileAndFilters(f *testing.F) {
	f.Add("a slots=2 # first\r\nb\tslots = 3\n", "a:0@b:1-2")
	f.Add("\ufeffuser@a slots=1 max_slots=4\n::1 slots=2", "::1")
	path := filepath.Join(f.TempDir(), "hosts")
	f.Fuzz(func(t *testing.T, text, filter string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		hosts, err := ReadHostfile(path)
		if err != nil {
			return
		}
		for _, selection := range []Selection{{}, {Include: filter}, {Exclude: filter}} {
			chosen, err := selection.Apply(hosts)
			if err == nil && len(chosen) == 0 {
				t.Errorf("%+v chose no host", selection)
			}
			for _, h := range chosen {
				if findHost(hosts, h.Name) < 0 || h.Name[0] == '-' || len(h.Slots) == 0 || !slices.IsSorted(h.Slots) || h.Slots[0] < 0 {
					t.Errorf("%+v chose %+v", selection, h)
				}
			}
		}
	})
}
