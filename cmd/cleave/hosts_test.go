package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cleave/cleave/internal/job/topology"
	"github.com/cleave/cleave/internal/testkit/testhosts"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testoneccl"
)

func TestOneCCLGivesTheReferenceTokens(t *testing.T) {
	c := newCluster(t, 1)
	two, three := c.start(0, c.beams("mpt-qk-ln")+" --comm oneccl --ranks 2"), c.start(0, c.beams("mixtral")+" --comm oneccl --ranks 3")
	two.wantBeams("mpt-qk-ln")
	three.wantBeams("mixtral")
	got := c.start(0, "env CCL_LOG_LEVEL=info "+c.beams("opt")+" --comm oneccl --ranks 2 --json").wait()
	if !json.Valid([]byte(got.stdout)) || !strings.Contains(got.stderr, "CCL_INFO") {
		t.Errorf("oneCCL's log belongs on stderr: %+v", got)
	}
}

func TestHostsGiveTheReferenceTokens(t *testing.T) {
	c := newCluster(t, 2)
	c.start(0, c.launch(2, 2)+c.beams("llama-gqa")).wantBeams("llama-gqa")
	c.start(0, c.launch(1, 2)+c.beams("mpt")).wantBeams("mpt")
	c.start(0, c.launch(2, 1)+c.beams("opt")+" --comm oneccl").wantBeams("opt")
	c.start(0, c.launch(1, 1)+c.beams("opt")+" --comm shm").fail("--comm shm", "rank 1 on host1")
}

func TestOpenMPI(t *testing.T) {
	if _, err := exec.LookPath("mpirun.openmpi"); err != nil {
		testhosts.Unavailable(t, "Open MPI is missing: install openmpi-bin")
	}
	c := newCluster(t, 2)
	mpirun := "mpirun.openmpi --allow-run-as-root --oversubscribe --mca orte_tmpdir_base /run "
	c.start(0, mpirun+"-n 2 "+c.beams("mpt")).wantBeams("mpt")
	// This deals the ranks out in turn, so a host's are not consecutive.
	c.start(0, mpirun+"-n 4 --host host0:2,host1:2 --map-by node -x MASTER_ADDR=host0 "+c.beams("gpt2")).wantBeams("gpt2")
}

func TestOnlyRankZeroReadsAndPrints(t *testing.T) {
	c := newCluster(t, 1)
	model := " -m " + tinyModel("opt") + " -t " + tinyTokenizer
	for _, line := range []string{"score --json" + model, "tokenize" + model, "plan --json" + model, "report --json"} {
		p := c.start(0, "cleave launch --num_gpus 3 -- cleave "+line)
		fmt.Fprintln(p.stdin, "one line")
		if got := p.succeed(); strings.Count(got, "\n") != 1 {
			t.Errorf("%s printed %q", line, got)
		}
	}
}

// byHand starts one rank of two on one host, as a launcher that does not watch them would.
func (c cluster) byHand(rank int, line string) *process {
	return c.start(0, fmt.Sprintf("env RANK=%d WORLD_SIZE=2 %s", rank, line))
}

func TestRanksHaveToAgree(t *testing.T) {
	c := newCluster(t, 1)
	tuned := testmodel.Merge(t, tinyModel("gpt2"))
	path := filepath.Join(tuned, "model.safetensors")
	weights, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	weights[len(weights)-2]++
	if os.Remove(path) != nil || os.WriteFile(path, weights, 0o644) != nil {
		t.Fatal("cannot write", path)
	}
	for other, want := range map[string]string{
		"--dtype bf16":                   "differ in precision",
		"--comm shm":                     "differ in comm",
		"-m " + tinyModel("gpt2-scaled"): "config.json",
		"-m " + tuned:                    "differ in the model's weights",
		"-m " + t.TempDir():              "not found",
	} {
		follower := c.byHand(1, c.beams("gpt2")+" "+other)
		c.byHand(0, c.beams("gpt2")).failInOneLine("rank 1 on host0", want)
		c.signal(syscall.SIGTERM, follower.Process.Pid)
		follower.wait()
	}
	c.byHand(0, c.beams("gpt2")+" --timeout 1").failInOneLine("rank 1 did not join")
	if got := c.byHand(0, c.beams("gpt2")+" --ranks 3").wait(); got.status != 2 || !strings.Contains(got.stderr, "3 ranks in a job of 2") {
		t.Errorf("got %+v", got)
	}
}

// listening returns the TCP and UDP addresses that are open on the first host, as the kernel writes them.
func (c cluster) listening() (addresses []string) {
	tables, err := c.hosts[0].Command("sh", "-c", "cat /proc/net/tcp* /proc/net/udp*").Output()
	if err != nil {
		c.Fatal(err)
	}
	for line := range strings.Lines(string(tables)) {
		const listen, unconnected, sshd = "0A", "07", ":0016"
		if f := strings.Fields(line); (f[3] == listen || f[3] == unconnected) && !strings.HasSuffix(f[1], sshd) {
			addresses = append(addresses, f[1])
		}
	}
	return addresses
}

func TestAJobOnOneHostStaysOffTheNetwork(t *testing.T) {
	c := newCluster(t, 1)
	for _, comm := range []string{"auto", "oneccl"} {
		p := c.start(0, "env CCL_KVS_IFACE=eth0 FI_TCP_IFACE=eth0 cleave launch --num_gpus 2 -- "+endless+" --comm "+comm).running()
		open := c.listening()
		if (comm == "auto") != (len(open) == 0) || slices.ContainsFunc(open, func(a string) bool { return !strings.HasPrefix(a, "0100007F:") }) {
			t.Errorf("--comm %s listens on %v", comm, open)
		}
		c.signal(syscall.SIGTERM, p.Process.Pid)
		p.wait()
	}
}

func TestJobsAtOnceWithoutRootOrDevShm(t *testing.T) {
	c := newCluster(t, 1)
	self, _ := os.Executable()
	// The host's /run is its own, and puts everything where another user can reach it.
	const prepare = `mount -t tmpfs -o size=4k tmpfs /dev/shm; mkdir -p /run/bin/.tools/oneccl /run/models
		cp "$0" /run/bin/command; mount --bind "$1" /run/bin/.tools/oneccl; mount --bind "$2" /run/models`
	c.start(0, "sh -ec", prepare, self, testoneccl.Root(t), tinyModel("")).succeed()
	const user = "setpriv --reuid 65534 --regid 65534 --clear-groups env -u CCL_ROOT -C / " + asCommand + "=1 "
	machine, err := topology.Read()
	if err != nil {
		t.Fatal(err)
	}
	jobs := map[string]*process{}
	for model, comm := range map[string]string{"mpt": "auto", "opt": "auto", "gpt2": "oneccl", "bloom": "oneccl"} {
		line := fmt.Sprint("cleave launch --num_gpus 3 --bind_core_list ", machine.CPUs()[0], " -- ") + c.beams(model) + " --comm " + comm
		jobs[model] = c.start(0, user+strings.NewReplacer("cleave ", "/run/bin/command ", tinyModel(""), "/run/models").Replace(line))
	}
	for model, job := range jobs {
		job.wantBeams(model)
	}
}

func TestBenchTimesBothTransports(t *testing.T) {
	c := newCluster(t, 1)
	var got struct {
		AllReduce []struct {
			Comm         string
			Bytes        int
			Microseconds float64
		} `json:"all_reduce"`
	}
	if err := json.Unmarshal([]byte(c.start(0, "cleave bench --collectives --json").succeed()), &got); err != nil || len(got.AllReduce) != 14 {
		t.Fatalf("%+v, %v", got, err)
	}
	for i, l := range got.AllReduce {
		if l.Comm != []string{"shm", "oneccl"}[i/7] || l.Bytes != 4<<10<<(2*(i%7)) || l.Microseconds <= 0 {
			t.Errorf("row %d is %+v", i, l)
		}
	}
}

func TestWithoutOneCCLCleaveSaysHowToGetIt(t *testing.T) {
	t.Setenv("CCL_ROOT", t.TempDir())
	got := runCleave(t, "", "generate", "-m", tinyModel("opt"), "--ids", "1", "--ranks", "2", "--comm", "oneccl")
	if got.status != 1 || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, "install-oneccl.sh") {
		t.Errorf("got %+v", got)
	}
	var r report
	if err := json.Unmarshal([]byte(succeed(t, "", "report", "--json")), &r); err != nil {
		t.Fatal(err)
	}
	if r.OneCCL.Available || !strings.Contains(r.OneCCL.Advice, "install-oneccl.sh") || !r.Kernels[0].Available || len(r.Topology.Nodes) == 0 {
		t.Errorf("got %+v", r)
	}
}

func TestReportFindsOneCCLInAVirtualEnvironment(t *testing.T) {
	root := testoneccl.Root(t)
	t.Setenv("VIRTUAL_ENV", root)
	t.Setenv("CCL_ROOT", "")
	if got := succeed(t, "", "report"); !strings.Contains(got, filepath.Join(root, "lib/libccl.so.2")) {
		t.Errorf("got %s", got)
	}
}
