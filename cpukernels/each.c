// Lets the pool's threads run Go's tasks.
#include "ops.h"

void ck_go_task(uintptr_t handle, int index, int thread); // each.go

static void go_task(const void *job, int index, const ck_thread *self) { ck_go_task(*(const uintptr_t *)job, index, self->index); }

void ck_run_go_tasks(ck_pool *pool, uintptr_t handle, int count) { ck_pool_run(pool, go_task, &handle, count); }
