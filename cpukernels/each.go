package cpukernels

// #include "ops.h"
import "C"

import "runtime/cgo"

// Each calls task for every index below count, on the pool's threads, which have the cores that
// goroutines would have to compete for. A task is told its thread's number, which is below Threads. It
// must not panic, nor use the pool's threads.
func (p *Pool) Each(count int, task func(index, thread int)) {
	if count < 2 || p.Threads() == 1 {
		for index := range count {
			task(index, 0)
		}
		return
	}
	handle := cgo.NewHandle(task)
	defer handle.Delete()
	C.ck_run_go_tasks(p.threads, C.uintptr_t(handle), C.int(count))
}

//export ck_go_task
func ck_go_task(handle C.uintptr_t, index, thread C.int) {
	cgo.Handle(handle).Value().(func(index, thread int))(int(index), int(thread))
}
