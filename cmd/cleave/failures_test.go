package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// overTwoHosts starts ranks 0 and 1 on one host and rank 2 on another, with no launcher to watch them.
func (c cluster) overTwoHosts(line string) []*process {
	var ranks []*process
	for rank := range 3 {
		const job = "env RANK=%d WORLD_SIZE=3 LOCAL_SIZE=%d MASTER_ADDR=%s CLEAVE_JOB_TOKEN=secret %s"
		ranks = append(ranks, c.start(rank/2, fmt.Sprintf(job, rank, 2-rank/2, c.hosts[0].Addr, line)))
	}
	ranks[0].running()
	return ranks
}

func TestRanksNoticeALossByThemselves(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string]struct {
		cause   func(cluster, []*process)
		witness int
		want    []string
	}{
		"a killed rank":   {func(c cluster, r []*process) { c.signal(syscall.SIGKILL, r[2].Process.Pid) }, 0, []string{"rank 2 on host1", "died"}},
		"a killed leader": {func(c cluster, r []*process) { c.signal(syscall.SIGKILL, r[0].Process.Pid) }, 2, []string{"rank 0 on host0", "died"}},
		"a cut link":      {func(c cluster, _ []*process) { c.hosts[1].Cut() }, 0, []string{"rank 2 on host1", "silent for 3s"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 2)
			ranks := c.overTwoHosts(endless + " --timeout 3")
			begun := time.Now()
			loss.cause(c, ranks)
			ranks[loss.witness].failInOneLine(loss.want...)
			t.Log("the job ended after", time.Since(begun))
			for _, rank := range ranks {
				if rank.ProcessState == nil && rank.wait().status == 0 {
					t.Error("a rank of a failed job exited with 0")
				}
			}
		})
	}
}

func TestALaunchedJobEndsWithALostHost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(cluster){
		"killed": func(c cluster) { c.signal(syscall.SIGKILL, c.ranks(1)...) },
		"cut":    func(c cluster) { c.hosts[1].Cut() },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 2)
			p := c.start(0, strings.Replace(c.launch(2, 2), " -- ", " --timeout 3 -- ", 1)+endless).running()
			begun := time.Now()
			lose(c)
			p.fail("host1")
			t.Log("the job ended after", time.Since(begun), "with", &p.stderr)
			c.awaitQuiet()
		})
	}
}

func TestOneCCLThatCannotConnectEndsTheJob(t *testing.T) {
	c := newCluster(t, 2)
	// cleave's own channel works, but oneCCL looks for the other host on loopback.
	c.start(0, "env CCL_KVS_IFACE=lo "+c.launch(1, 1)+endless+" --timeout 2").fail("oneCCL", " on host")
	c.awaitQuiet()
}

func TestAStoppedChildEndsTheJob(t *testing.T) {
	t.Parallel()
	for _, comm := range []string{"shm", "oneccl"} {
		t.Run(comm, func(t *testing.T) {
			c := newCluster(t, 1)
			p := c.start(0, endless+" --ranks 2 --timeout 2 --comm "+comm).running()
			c.signal(syscall.SIGSTOP, slices.DeleteFunc(c.ranks(0), func(pid int) bool { return pid == p.Process.Pid })...)
			p.failInOneLine("rank 1 on host0", "stopped")
			c.awaitQuiet()
		})
	}
}

func TestStoppingTheWholeJobIsNoStall(t *testing.T) {
	c := newCluster(t, 1)
	p := c.start(0, "cleave score -m "+tinyModel("opt")+" -t "+tinyTokenizer+" --ranks 2 --comm oneccl --timeout 2")
	fmt.Fprintln(p.stdin, "before")
	c.signal(syscall.SIGSTOP, -p.running().Process.Pid)
	time.Sleep(3 * time.Second)
	c.signal(syscall.SIGCONT, -p.Process.Pid)
	time.Sleep(time.Second)
	fmt.Fprintln(p.stdin, "after")
	if got := p.succeed(); strings.Count(got, "\n") != 2 {
		t.Errorf("got %q", got)
	}
}

func TestAnIdleJobNoticesADeath(t *testing.T) {
	c := newCluster(t, 1)
	line := "cleave score -m " + tinyModel("opt") + " -t " + tinyTokenizer
	leader, follower := c.byHand(0, line), c.byHand(1, line)
	fmt.Fprintln(leader.stdin, "the first of many")
	leader.running()
	c.signal(syscall.SIGKILL, follower.Process.Pid)
	follower.wait()
	leader.failInOneLine("rank 1 on host0", "died")
}

func TestNothingOutlivesAnyOneProcess(t *testing.T) {
	t.Parallel()
	// The launcher, its two helpers and two ranks.
	const processes = 5
	for victim := range processes {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			c := newCluster(t, 1)
			c.start(0, "sh -ec", "mount -t tmpfs tmpfs /dev/shm; mkdir /run/files").succeed()
			p := c.start(0, "env TMPDIR=/run/files HOME=/run/files cleave launch --num_gpus 2 -- "+endless+" --comm oneccl").running()
			pids := slices.Sorted(maps.Keys(c.hosts[0].Processes()))
			if len(pids) != processes {
				t.Fatalf("the job has %v", c.hosts[0].Processes())
			}
			c.signal(syscall.SIGKILL, pids[victim])
			if got := p.wait(); got.status == 0 {
				t.Errorf("got %+v", got)
			}
			c.awaitQuiet()
			if left := c.start(0, "find /dev/shm /run/files -mindepth 1").succeed(); left != "" {
				t.Errorf("files are left: %s", left)
			}
		})
	}
}
