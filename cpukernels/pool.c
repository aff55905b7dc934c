// A pool of pinned threads. Each thread works through its own contiguous share of a job's tasks,
// which keeps its reads one sequential stream, and then takes from the far end of the others'.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "ops.h"

typedef struct {
	_Alignas(CK_LINE) _Atomic uint32_t value;
	_Atomic uint32_t sleepers;
} signal_word;

typedef struct {
	_Alignas(CK_LINE) _Atomic uint64_t share; // end << 32 | next
	ck_pool *pool;
	char *scratch;
	pthread_t thread;
} worker;

struct ck_pool {
	signal_word jobs, unfinished;
	// A thread reads task and job only while it holds a task, and so while they cannot change.
	_Alignas(CK_LINE) ck_task *task;
	const void *job;
	atomic_int stopping;
	int threads, started;
	long spin_ns;
	worker workers[];
};

static long now_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void wait_for_change(signal_word *word, uint32_t old, long spin_ns) {
	long deadline = 0;
	for (unsigned spins = 1; atomic_load_explicit(&word->value, memory_order_acquire) == old; spins++) {
#ifdef __x86_64__
		__builtin_ia32_pause();
#endif
		if (spins % 32 != 0) continue;
		if (deadline == 0) deadline = now_ns() + spin_ns;
		if (now_ns() < deadline) continue;
		word->sleepers++;
		syscall(SYS_futex, &word->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
		word->sleepers--;
	}
}

static void wake(signal_word *word) {
	if (word->sleepers) syscall(SYS_futex, &word->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static int claim(worker *owner, int from_end) {
	uint64_t share = atomic_load_explicit(&owner->share, memory_order_relaxed);
	while ((uint32_t)share < share >> 32) {
		if (atomic_compare_exchange_weak(&owner->share, &share, from_end ? share - (1ull << 32) : share + 1)) {
			return from_end ? (int)(share >> 32) - 1 : (int)(uint32_t)share;
		}
	}
	return -1;
}

static void work(worker *self) {
	ck_pool *pool = self->pool;
	uint32_t done = 0;
	for (int i = 0; i < pool->threads; i++) {
		worker *owner = &pool->workers[(self - pool->workers + i) % pool->threads];
		for (int index; (index = claim(owner, i > 0)) >= 0; done++) pool->task(pool->job, index, self->scratch);
	}
	if (done > 0 && atomic_fetch_sub(&pool->unfinished.value, done) == done) wake(&pool->unfinished);
}

static void *serve(void *argument) {
	worker *self = argument;
	ck_pool *pool = self->pool;
	for (;;) {
		uint32_t seen = pool->jobs.value;
		if (pool->stopping) return NULL;
		work(self);
		wait_for_change(&pool->jobs, seen, pool->spin_ns);
	}
}

void ck_pool_run(ck_pool *pool, ck_task *task, const void *job, int count) {
	if (pool->threads == 1 || count <= 1) {
		for (int i = 0; i < count; i++) task(job, i, pool->workers[0].scratch);
		return;
	}
	pool->task = task;
	pool->job = job;
	atomic_store_explicit(&pool->unfinished.value, count, memory_order_relaxed);
	for (int i = 0; i < pool->threads; i++) {
		uint64_t next = (uint64_t)count * i / pool->threads, end = (uint64_t)count * (i + 1) / pool->threads;
		atomic_store_explicit(&pool->workers[i].share, end << 32 | next, memory_order_release);
	}
	pool->jobs.value++;
	wake(&pool->jobs);
	work(&pool->workers[0]);
	for (uint32_t left; (left = pool->unfinished.value) != 0;) wait_for_change(&pool->unfinished, left, pool->spin_ns);
}

typedef struct {
	ck_task *row;
	const void *job;
	int count, per_task;
} rows_job;

static void rows_task(const void *job, int index, char *scratch) {
	const rows_job *j = job;
	for (int i = index * j->per_task; i < ck_min(j->count, (index + 1) * j->per_task); i++) j->row(j->job, i, scratch);
}

void ck_pool_run_rows(ck_pool *pool, ck_task *row, const void *job, int count, int cost_per_row) {
	enum { WORTH_A_TASK = 16384 }; // floats; handing over fewer costs more than it saves
	rows_job j = {row, job, count, ck_ceil_div(WORTH_A_TASK, ck_max(cost_per_row, 1))};
	ck_pool_run(pool, rows_task, &j, ck_ceil_div(count, j.per_task));
}

int ck_pool_threads(const ck_pool *pool) { return pool->threads; }

static int start_worker(worker *w, const int *cpu) {
	// Signals are for the Go runtime's threads, but for those that a fault raises.
	sigset_t blocked, before;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGILL);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	int error = pthread_create(&w->thread, NULL, serve, w);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error == 0 && cpu) {
		cpu_set_t set;
		CPU_ZERO(&set);
		CPU_SET(*cpu, &set);
		pthread_setaffinity_np(w->thread, sizeof set, &set); // an unpinned thread is only slower
	}
	return error;
}

ck_pool *ck_pool_start(int threads, const int *cpus, long spin_ns) {
	size_t size = sizeof(ck_pool) + threads * sizeof(worker);
	ck_pool *pool = aligned_alloc(CK_LINE, size);
	if (!pool) return NULL;
	memset(pool, 0, size);
	pool->threads = threads;
	pool->spin_ns = spin_ns;
	for (int i = 0; i < threads; i++) {
		worker *w = &pool->workers[i];
		w->pool = pool;
		w->scratch = aligned_alloc(4096, CK_SCRATCH_BYTES);
		int error = !w->scratch ? ENOMEM : i == 0 ? 0 : start_worker(w, cpus ? cpus + i : NULL);
		if (error) {
			ck_pool_stop(pool);
			errno = error;
			return NULL;
		}
		pool->started++;
	}
	return pool;
}

void ck_pool_stop(ck_pool *pool) {
	pool->stopping = 1;
	pool->jobs.value++;
	wake(&pool->jobs);
	for (int i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
	for (int i = 0; i < pool->threads; i++) free(pool->workers[i].scratch);
	free(pool);
}
