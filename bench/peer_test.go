package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// fakePeer stands in for llama-bench. calls returns the arguments of each of its runs so far.
func fakePeer(t *testing.T, help, script string) (command []string, calls func() string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "llama-bench")
	text := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --help ] && echo '%s' >&2 && exit 1\necho \"$*\" >>\"$0.calls\"\n%s\n", help, script)
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return []string{path, "-m", "model"}, func() string {
		log, _ := os.ReadFile(path + ".calls") // missing if it never ran
		return string(log)
	}
}

func TestAPeerDecodesAfterAPromptAndItsBestSettingCounts(t *testing.T) {
	const script = `echo loading >&2
case "$*" in
*"-p 0"*) echo '[{"avg_ts": 7.5, "n_gen": 8}]' ;;
*) echo '[{"avg_ts": 100}, {"avg_ts": 300}, {"avg_ts": 200}]' ;;
esac`
	for help, decode := range map[string]string{
		"-n, --n-gen <n>":   "-p 0 -n 8",
		"-d, --n-depth <n>": "-p 0 -n 8 -d 32",
		"-gp <pp,tg>":       "-p 0 -n 0 -gp 32,8",
	} {
		peer, calls := fakePeer(t, help, script)
		got, err := runPeer(t.Context(), Options{PromptTokens: 32, NewTokens: 8, Peer: peer}, 6)
		if err != nil || got != (peerSpeeds{prefill: 300, decode: 7.5}) {
			t.Errorf("%s: got %+v, %v", help, got, err)
		}
		if want := "-m model -p 32 -n 0 -t 6 -r 1 -o json\n-m model " + decode + " -t 6 -r 1 -o json\n"; calls() != want {
			t.Errorf("%s: the peer ran as\n%swant\n%s", help, calls(), want)
		}
	}
}

func TestABrokenPeerIsNamedWithItsFault(t *testing.T) {
	for script, want := range map[string]string{
		`echo loading >&2; echo no such model >&2; exit 3`: "exit status 3: no such model",
		`echo '| model | t/s |'`:                           "its output is not llama-bench's JSON",
		`true`:                                             "its output is not llama-bench's JSON",
		`echo '[]'`:                                        "it reported no speed",
		`echo '[{"avg_ts": -1}, {"speed": 5}]'`:            "it reported no speed",
		`[ $4 != 0 ] && echo '[{"avg_ts": 5}]'`:            "exit status 1", // only when it decodes
	} {
		peer, _ := fakePeer(t, "", script)
		_, err := runPeer(t.Context(), Options{PromptTokens: 32, NewTokens: 8, Peer: peer}, 1)
		if err == nil || !strings.HasPrefix(err.Error(), "peer "+peer[0]+": "+want) {
			t.Errorf("%s: got %v, want %s", script, err, want)
		}
	}
	missing := []string{filepath.Join(t.TempDir(), "missing")}
	if _, err := runPeer(t.Context(), Options{Peer: missing}, 1); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing peer: got %v", err)
	}
}
