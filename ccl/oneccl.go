package ccl

/*
#include <stdlib.h>
#include "oneccl.h"
*/
import "C"

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// OneCCL describes a rank's end of a group on oneCCL. Each rank is a process. oneCCL reads its
// settings once, so a process's later groups keep the interface and the tuning of its first.
type OneCCL struct {
	Rank, Size int
	// LocalRank and LocalSize count the group's ranks on this host.
	LocalRank, LocalSize int
	// Interface is the network interface that reaches the other hosts. Without one, the group
	// listens on loopback only.
	Interface string
	// Crowded says that other busy threads compete for CPU, which is one that this rank may use.
	Crowded bool
	CPU     int
	// SharedMemory lets ranks of one host talk through files in /dev/shm, which a kill leaves behind.
	SharedMemory bool
	// Timeout bounds each call. Time for which the process was stopped does not count.
	Timeout time.Duration
	// ShareID is called on every rank, and returns the id that it was given on rank 0.
	ShareID func(id []byte) ([]byte, error)
}

// JoinOneCCL returns once every rank has joined. The context covers only that. The group's calls
// run on the CPUs of the calling thread.
//
// oneCCL does not notice a dead peer, and an abort reaches only the rank on which it is made: the
// caller has to watch the other ranks. A call that an abort cuts short keeps a thread busy until
// the process ends.
func JoinOneCCL(ctx context.Context, config OneCCL) (*Comm, error) {
	if config.Rank < 0 || config.Rank >= config.Size || config.LocalRank < 0 || config.LocalRank >= config.LocalSize {
		return nil, fmt.Errorf("oneCCL: no rank %d among %d, or %d among the host's %d", config.Rank, config.Size, config.LocalRank, config.LocalSize)
	}
	if _, err := LoadOneCCL(); err != nil {
		return nil, err
	}
	config.setVariables()
	o, err := startOneCCL(config.Rank, config.Size, config.Timeout)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { o.abort(context.Cause(ctx)) })()
	if err := o.join(config); err != nil {
		o.close()
		return nil, err
	}
	return &Comm{rank: config.Rank, size: config.Size, transport: o}, nil
}

func (c OneCCL) setVariables() {
	setVariable("CCL_ATL_TRANSPORT", "ofi")
	setVariable("CCL_PROCESS_LAUNCHER", "none")
	setVariable("CCL_LOCAL_RANK", strconv.Itoa(c.LocalRank))
	setVariable("CCL_LOCAL_SIZE", strconv.Itoa(c.LocalSize))
	set, network := setDefault, c.Interface
	if network == "" {
		set, network = setVariable, "lo"
	}
	set("FI_PROVIDER", "tcp")
	set("FI_TCP_IFACE", network)
	set("CCL_KVS_IFACE", network)
	if c.SharedMemory {
		setDefault("CCL_ATL_SHM", "1")
	}
	// In the other algorithms, the order of a sum depends on the length and on the place in the
	// buffer, so a token's result would depend on its batch. Two terms have only one order, so two
	// ranks use this one just where it is the fastest.
	algorithm := "recursive_doubling"
	if c.Size == 2 {
		algorithm += ":0-262144"
	}
	setDefault("CCL_ALLREDUCE", algorithm)
	// Without a worker thread oneCCL is fastest, but it never yields its CPU.
	if c.Crowded {
		setDefault("CCL_YIELD", "sched_yield")
	} else {
		setDefault("CCL_WORKER_OFFLOAD", "0")
	}
	// By default the worker leaves the rank's CPUs. Each local rank reads its own entry.
	setVariable("CCL_WORKER_COUNT", "1")
	setDefault("CCL_WORKER_AFFINITY", strings.Join(slices.Repeat([]string{strconv.Itoa(c.CPU)}, c.LocalSize), ","))
}

type oneCCL struct {
	end     *C.oneccl_end
	size    int
	timeout time.Duration
	// staging is C memory, through which all data goes.
	staging []byte
	// failed ends with the cause. lost says that the thread never came back from a call.
	failed context.Context
	fail   context.CancelCauseFunc
	lost   bool
}

func startOneCCL(rank, size int, timeout time.Duration) (*oneCCL, error) {
	end, err := C.oneccl_start(C.int(rank), C.int(size))
	if end == nil {
		return nil, fmt.Errorf("start a thread for oneCCL: %w", err)
	}
	o := &oneCCL{end: end, size: size, timeout: timeout}
	o.failed, o.fail = context.WithCancelCause(context.Background())
	return o, nil
}

func (o *oneCCL) join(config OneCCL) error {
	id := o.stage(C.ONECCL_ID_BYTES)
	clear(id)
	if config.Rank == 0 {
		if err := o.call(C.ONECCL_MAKE_ID, 0, 0); err != nil {
			return err
		}
	}
	shared, err := config.ShareID(slices.Clone(id))
	if err != nil {
		return err
	}
	copy(id, shared)
	return o.call(C.ONECCL_JOIN, 0, 0)
}

// stage returns the start of the staging memory. It must not be called after a failure.
func (o *oneCCL) stage(bytes int) []byte {
	if bytes > len(o.staging) {
		size := max(bytes, 2*len(o.staging))
		C.free(unsafe.Pointer(o.end.data))
		o.end.data = (*C.char)(C.malloc(C.size_t(size)))
		o.staging = unsafe.Slice((*byte)(unsafe.Pointer(o.end.data)), size)
	}
	return o.staging[:bytes]
}

func (o *oneCCL) stageFloats(count int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(&o.stage(4 * count)[0])), count)
}

const pollMilliseconds = 100

func (o *oneCCL) call(operation C.oneccl_operation, count, root int) error {
	result := C.oneccl_call(o.end, operation, C.size_t(count), C.int(root), pollMilliseconds)
	// Counting polls rather than reading a clock leaves out the time spent under Ctrl-Z.
	for polls := 1; result == C.ONECCL_PENDING; polls++ {
		if time.Duration(polls)*pollMilliseconds*time.Millisecond > o.timeout {
			o.abort(fmt.Errorf("oneCCL got no answer from the other ranks for %v", o.timeout))
		}
		if err := o.err(); err != nil {
			o.lost = true
			return err
		}
		result = C.oneccl_wait(o.end, pollMilliseconds)
	}
	if result != 0 {
		o.abort(fmt.Errorf("oneCCL failed: %s (CCL_LOG_LEVEL=info shows more)", C.GoString(C.oneccl_explain(result))))
		o.lost = true // its state is unknown
	}
	return o.err()
}

func (o *oneCCL) allReduce(x []float32) error {
	if err := o.err(); err != nil {
		return err
	}
	staged := o.stageFloats(len(x))
	copy(staged, x)
	err := o.call(C.ONECCL_ALL_REDUCE, len(x), 0)
	copy(x, staged)
	return err
}

// allGather pads every rank's columns to the widest, as oneCCL gathers only equal parts.
func (o *oneCCL) allGather(g Gather) error {
	if err := o.err(); err != nil {
		return err
	}
	own, part := g.Widths[o.end.rank], g.Rows*slices.Max(g.Widths)
	staged := o.stageFloats((1 + o.size) * part)
	copyColumns(staged, own, g.From, g.Stride, g.Rows, own)
	operation := C.oneccl_operation(C.ONECCL_ALL_GATHER)
	if g.ToFirst {
		operation = C.ONECCL_GATHER
	}
	if err := o.call(operation, part, 0); err != nil || g.To == nil {
		return err
	}
	column, total := 0, sum(g.Widths)
	for rank, width := range g.Widths {
		copyColumns(g.To[column:], total, staged[(1+rank)*part:], width, g.Rows, width)
		column += width
	}
	return nil
}

func (o *oneCCL) broadcast(data []byte, root int) error {
	if err := o.err(); err != nil {
		return err
	}
	staged := o.stage(len(data))
	copy(staged, data)
	err := o.call(C.ONECCL_BROADCAST, len(data), root)
	copy(data, staged)
	return err
}

func (o *oneCCL) abort(cause error) { o.fail(cause) }

func (o *oneCCL) err() error { return context.Cause(o.failed) }

// close leaves the end to a thread that may still be using it.
func (o *oneCCL) close() error {
	const leaveMilliseconds = 1000
	if o.end != nil && !o.lost && C.oneccl_call(o.end, C.ONECCL_LEAVE, 0, 0, leaveMilliseconds) == 0 {
		C.oneccl_free(o.end)
	}
	o.end, o.staging = nil, nil
	return nil
}
