// Loops that reach the machine's limits: memory bandwidth and arithmetic.
#include <stdatomic.h>
#include <string.h>

#include "ops.h"

enum { PIECE = 1 << 20, PEAK_TASKS_PER_THREAD = 16 };

typedef struct {
	const ck_kernels *k;
	char *data;
	int fill;
	atomic_uint checksum;
} reading;

static void read_task(const void *job, int index, const ck_thread *self) {
	(void)self;
	reading *j = (reading *)job;
	char *piece = j->data + (size_t)index * PIECE;
	if (j->fill) memset(piece, index | 1, PIECE);
	else j->checksum ^= j->k->read(piece, PIECE);
}

void ck_read(ck_pool *pool, const ck_kernels *k, void *data, size_t bytes, int fill) {
	reading j = {k, data, fill, 0};
	ck_pool_run(pool, read_task, &j, bytes / PIECE);
}

typedef struct {
	double (*peak)(long rounds);
	long rounds;
	atomic_llong operations;
} computing;

static void peak_task(const void *job, int index, const ck_thread *self) {
	(void)index, (void)self;
	computing *j = (computing *)job;
	j->operations += (long long)j->peak(j->rounds);
}

double ck_peak(ck_pool *pool, const ck_kernels *k, int input, long rounds, int threads) {
	computing j = {k->peak[input], rounds, 0};
	ck_pool_run(pool, peak_task, &j, PEAK_TASKS_PER_THREAD * threads);
	return j.operations;
}
