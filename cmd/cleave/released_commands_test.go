package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestReleasedFlags(t *testing.T) {
	root, f := newRootCommand(), facts{}
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	f.addCommand(root)
	f.requireReleased(t, "flags.txt")
}

// addCommand records nothing that is hidden, but lets a released command or flag become so.
func (f facts) addCommand(command *cobra.Command) {
	path := command.CommandPath()
	f.add("%s", path)
	command.InitDefaultHelpFlag()
	flags := command.Flags()
	flags.AddFlagSet(command.InheritedFlags())
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden && *recording {
			return
		}
		f.add("%s --%s %s, default %q", path, flag.Name, flag.Value.Type(), flag.DefValue)
		if flag.Shorthand != "" {
			f.add("%s --%s is also -%s", path, flag.Name, flag.Shorthand)
		}
		if flag.NoOptDefVal != "" && flag.Value.Type() != "bool" {
			f.add("%s --%s alone means %q", path, flag.Name, flag.NoOptDefVal)
		}
		for _, spelling := range []string{strings.ReplaceAll(flag.Name, "-", "_"), flag.Name + "-id", flag.Name + "_id"} {
			if spelling != flag.Name && flags.Lookup(spelling) == flag {
				f.add("%s --%s is also --%s", path, flag.Name, spelling)
			}
		}
	})
	for _, child := range command.Commands() {
		if !child.Hidden || !*recording {
			f.addCommand(child)
		}
	}
}

func TestReleasedJSONOutput(t *testing.T) {
	peer := filepath.Join(t.TempDir(), "llama-bench")
	if err := os.WriteFile(peer, []byte("#!/bin/sh\necho '[{\"avg_ts\": 2}, {\"avg_ts\": 4}]'"), 0o700); err != nil {
		t.Fatal(err)
	}
	model := " -m " + tinyModel("bloom") + " -t " + tinyTokenizer
	outputs := map[string]string{}
	for subject, rest := range map[string]string{
		"generate":            model + " --max-new-tokens 2 hello",
		"score":               model + " --ids 1,2,3",
		"tokenize":            model + " hello",
		"plan":                model + " --ranks 2",
		"bench":               model + " --prompt-tokens 4 --new-tokens 1 --rounds 1 -- " + peer,
		"bench --collectives": " --comm shm",
		"bind":                " --ranks 1",
		"report":              "",
	} {
		outputs[subject] = succeed(t, "", strings.Fields(subject+" --json"+rest)...)
	}
	outputs["report"] = fullReport(t, outputs["report"])
	f := facts{}
	for subject, output := range outputs {
		f.addJSON(subject, "", jsonLines[any](t, output)[0])
	}
	delete(f, "bind .ranks[].siblings[] number") // the list is empty without hyperthreads
	for _, command := range newRootCommand().Commands() {
		if *recording && command.Flags().Lookup("json") != nil && outputs[command.Name()] == "" {
			t.Errorf("this test has to run %s --json", command.Name())
		}
	}
	f.requireReleased(t, "json.txt")
}

// fullReport adds to a report the parts that only some machines have.
func fullReport(t *testing.T, output string) string {
	t.Helper()
	r := jsonLines[report](t, output)[0]
	const text = "text"
	r.Limits.CPUQuota = new(1.0)
	r.Kernels[0].Advice, r.OneCCL.Advice, r.CUDA.Advice = text, text, text
	r.CUDA.Driver, r.CUDA.NVRTC, r.CUDA.CuBLAS, r.CUDA.GPUs = text, text, text, slices.Grow(r.CUDA.GPUs, 1)[:1]
	full, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	return string(full)
}
