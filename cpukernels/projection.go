package cpukernels

// #include "ops.h"
import "C"

import (
	"fmt"
	"time"
)

// Project makes the caller's thread play a pool of so many threads, whose memory gives so many bytes a
// second, until it is called with 0 threads. Results stay the same. Routines have to be made anew, and
// joined ranks have to project together.
func (p *Pool) Project(threads int, bandwidth float64) error {
	require(threads == 0 || threads > 0 && bandwidth > 0, "impossible projection")
	if p.projected = 0; C.ck_pool_project(p.threads, C.int(threads), C.double(bandwidth/1e9)) != 0 {
		return fmt.Errorf("no memory to project %d threads", threads)
	}
	p.projected = threads
	return nil
}

// Rehearse calls run, which has to run the same routines for some tokens each time. In a projection
// it does so a few times, and counts them as one in which each thread took its median time. Only the last
// call gets the cost.
func (p *Pool) Rehearse(tokens int, cost *Cost, run func(*Cost) error) error {
	if p.projected == 0 {
		return run(cost)
	}
	// An interruption is a larger part of the short tasks of few tokens, and those are cheap to repeat.
	rehearsals := 2
	if tokens <= 16 {
		rehearsals = 4
	}
	var err error
	p.rehearsing = true
	for i := 0; i < rehearsals && err == nil; i++ {
		C.ck_pool_rehearse(p.threads, 1)
		err = run(new(Cost))
	}
	p.rehearsing = false
	if C.ck_pool_rehearse(p.threads, 0); err != nil {
		return err
	}
	return run(cost)
}

// Projected returns how far a clock would be ahead of the real one if the played threads had been real,
// and how long the average one of all ranks has spent in tasks.
func (p *Pool) Projected() (ahead, busy time.Duration) {
	clock := C.ck_pool_clock(p.threads)
	return time.Duration(clock.ns - clock.real_ns), time.Duration(clock.busy_ns)
}

// Threads is the number of threads, real or played, among which work is dealt out.
func (p *Pool) Threads() int {
	if p.projected > 0 {
		return p.projected
	}
	return p.threadCount
}
