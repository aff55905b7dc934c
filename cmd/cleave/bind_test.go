package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/job/topology"
)

func TestBindFormats(t *testing.T) {
	bindings := []rankBinding{
		{Rank: 0, CPUs: []int{0, 1, 2}, Siblings: []int{}, Node: 0},
		{Rank: 1, CPUs: []int{3, 5, 6}, Siblings: []int{7}, Node: -1},
	}
	for f, want := range map[bindFlags]string{
		{format: "taskset"}: "-c 0-2\n-c 3,5-6\n",
		{format: "numactl"}: "--physcpubind=0-2 --preferred=0\n--physcpubind=3,5-6\n",
		{format: "env"}:     "CLEAVE_BOUND=1 OMP_NUM_THREADS=3\nCLEAVE_BOUND=1 OMP_NUM_THREADS=3\n",
		{format: "table"}: "RANK  CPUS   NODE  TASKSET   NUMACTL\n" +
			"0     0-2    0     -c 0-2    --physcpubind=0-2 --preferred=0\n" +
			"1     3,5-6  any   -c 3,5-6  --physcpubind=3,5-6\n",
		{json: true}: `{"ranks":[{"rank":0,"cpus":[0,1,2],"siblings":[],"node":0,"crowded":false},` +
			`{"rank":1,"cpus":[3,5,6],"siblings":[7],"node":-1,"crowded":false}]}` + "\n",
	} {
		var out strings.Builder
		if err := f.print(&out, bindings); err != nil || out.String() != want {
			t.Errorf("%+v: got\n%s%v, want\n%s", f, &out, err, want)
		}
	}
}

func TestBindOneRankOfThisHost(t *testing.T) {
	machine, err := topology.Read()
	if err != nil {
		t.Fatal(err)
	}
	cpu := fmt.Sprint(machine.CPUs()[0])
	var out strings.Builder
	cmd := newBindCommand()
	cmd.SetOut(&out)
	cmd.SetArgs(strings.Fields("--ranks 3 --rank 2 --format taskset --bind-core-list " + cpu))
	if err := cmd.Execute(); err != nil || out.String() != "-c "+cpu+"\n" {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestBindWrongUsage(t *testing.T) {
	for line, want := range map[string]string{
		"--ranks 0":          "--ranks",
		"--ranks 2 --rank 2": "--rank 2",
		"--format yaml":      "--format",
		"2":                  "unexpected argument",
	} {
		wantUsageError(t, newBindCommand(), line, want)
	}
}
