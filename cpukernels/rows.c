// Operations that work on each token's row alone.
#include <math.h>
#include <string.h>

#include "ops.h"

// What most row operations share: y = f(x, other).
typedef struct {
	const ck_kernels *k;
	float *y;
	const float *x, *other;
	size_t y_stride, x_stride, other_stride;
	int width;
} operands;

static float *y_row(const operands *o, int row) { return o->y + row * o->y_stride; }
static const float *x_row(const operands *o, int row) { return o->x + row * o->x_stride; }
static const float *other_row(const operands *o, int row) { return o->other ? o->other + row * o->other_stride : NULL; }

void ck_moments(const ck_kernels *k, float *totals, const float *x, ck_shape shape) {
	for (int row = 0; row < shape.count; row++) k->moments(totals + 2 * row, x + (size_t)row * shape.stride, shape.width, 0);
}

typedef struct {
	operands o; // other: the totals of a row that spans ranks
	ck_norm norm;
	const float *weight, *bias;
} norm_job;

static void normalize_row(const void *job, int row, char *scratch) {
	(void)scratch;
	const norm_job *j = job;
	const float *totals = other_row(&j->o, row);
	const int n = j->norm.unit;
	for (int at = 0; at < j->o.width; at += n) {
		const float *x = x_row(&j->o, row) + at;
		float sums[2], mean = 0, variance;
		if (totals) {
			if (j->norm.centered) mean = totals[0] / j->norm.whole_width;
			variance = fmaxf(totals[1] / j->norm.whole_width - mean * mean, 0);
		} else {
			j->o.k->moments(sums, x, n, 0);
			if (j->norm.centered) j->o.k->moments(sums, x, n, mean = sums[0] / n);
			variance = sums[1] / n;
		}
		j->o.k->normalize(y_row(&j->o, row) + at, x, n, mean, 1 / sqrtf(variance + j->norm.eps), j->weight, j->bias);
	}
}

void ck_normalize(ck_pool *pool, const ck_kernels *k, ck_norm norm, float *y, ck_shape shape, const float *x, int x_stride,
                  const float *weight, const float *bias, const float *totals) {
	norm_job j = {{k, y, x, totals, shape.stride, x_stride, 2, shape.width}, norm, weight, bias};
	ck_pool_run_rows(pool, normalize_row, &j, shape.count, shape.width);
}

typedef struct {
	operands o; // other: cosines, then sines
	int head_size, pairs, interleaved;
} rotate_job;

static void rotate_row(const void *job, int row, char *scratch) {
	(void)scratch;
	const rotate_job *j = job;
	const int turned = 2 * j->pairs;
	for (int at = 0; at < j->o.width; at += j->head_size) {
		float *y = y_row(&j->o, row) + at;
		const float *x = x_row(&j->o, row) + at;
		j->o.k->rotate(y, x, other_row(&j->o, row), j->pairs, j->interleaved);
		if (turned < j->head_size) memcpy(y + turned, x + turned, (j->head_size - turned) * sizeof(float));
	}
}

void ck_rotate(ck_pool *pool, const ck_kernels *k, float *y, ck_shape shape, const float *x, int x_stride, const float *cos_sin,
               int head_size, int pairs, int interleaved) {
	rotate_job j = {{k, y, x, cos_sin, shape.stride, x_stride, 2 * pairs, shape.width}, head_size, pairs, interleaved};
	ck_pool_run_rows(pool, rotate_row, &j, shape.count, shape.width);
}

typedef struct {
	operands o;
	int fn;
	float constant;
} elementwise_job;

static void activate_row(const void *job, int row, char *scratch) {
	(void)scratch;
	const elementwise_job *j = job;
	j->o.k->activate(y_row(&j->o, row), x_row(&j->o, row), other_row(&j->o, row), j->o.width, j->fn);
}

void ck_activate(ck_pool *pool, const ck_kernels *k, int fn, float *y, ck_shape shape, const float *x, int x_stride,
                 const float *times, int times_stride) {
	elementwise_job j = {{k, y, x, times, shape.stride, x_stride, times_stride, shape.width}, fn, 0};
	ck_pool_run_rows(pool, activate_row, &j, shape.count, 4 * shape.width);
}

static void add_row(const void *job, int row, char *scratch) {
	(void)scratch;
	const elementwise_job *j = job;
	j->o.k->add_scaled(y_row(&j->o, row), other_row(&j->o, row), x_row(&j->o, row), j->o.width, j->constant);
}

void ck_add(ck_pool *pool, const ck_kernels *k, float *y, ck_shape shape, const float *base, int base_stride, const float *x,
            int x_stride, float by) {
	elementwise_job j = {{k, y, x, base, shape.stride, x_stride, base_stride, shape.width}, 0, by};
	ck_pool_run_rows(pool, add_row, &j, shape.count, shape.width);
}

static void clamp_row(const void *job, int row, char *scratch) {
	(void)scratch;
	const elementwise_job *j = job;
	j->o.k->clamp(y_row(&j->o, row), x_row(&j->o, row), j->o.width, j->constant);
}

void ck_clamp(ck_pool *pool, const ck_kernels *k, float *y, ck_shape shape, const float *x, int x_stride, float limit) {
	elementwise_job j = {{k, y, x, NULL, shape.stride, x_stride, 0, shape.width}, 0, limit};
	ck_pool_run_rows(pool, clamp_row, &j, shape.count, shape.width);
}

typedef struct {
	operands o; // other: one weight a row
	const int32_t *rows;
} scatter_job;

static void scatter_row(const void *job, int row, char *scratch) {
	(void)scratch;
	const scatter_job *j = job;
	float *y = y_row(&j->o, j->rows[row]);
	j->o.k->add_scaled(y, y, x_row(&j->o, row), j->o.width, *other_row(&j->o, row));
}

void ck_add_to_rows(ck_pool *pool, const ck_kernels *k, float *y, int y_stride, const int32_t *rows, const float *x,
                    ck_shape shape, const float *weights) {
	scatter_job j = {{k, y, x, weights, y_stride, shape.stride, 1, shape.width}, rows};
	ck_pool_run_rows(pool, scatter_row, &j, shape.count, shape.width);
}

float ck_max_of(const ck_kernels *k, const float *x, int n) { return k->max(x, n); }
float ck_sum_exp(const ck_kernels *k, const float *x, int n, float minus) { return k->sum_exp(x, n, minus); }

// Converts n values of a CK_FROM type that lie `stride` bytes apart, at any alignment.
void ck_to_floats(const ck_kernels *k, float *y, const void *values, int type, size_t stride, int n) {
	enum { RUN = 128 };
	const char *x = values;
	if (type == CK_FROM_CODES) {
		for (int i = 0; i < n; i++) y[i] = (uint8_t)x[i * stride];
	} else if (type == CK_FROM_F32) {
		if (stride == sizeof(float)) memcpy(y, x, n * sizeof(float));
		else for (int i = 0; i < n; i++) memcpy(y + i, x + i * stride, sizeof(float));
	} else if (stride == 2) {
		(type == CK_FROM_F16 ? k->from_f16 : k->from_bf16)(y, x, n);
	} else {
		for (int at = 0; at < n; at += RUN) {
			uint16_t run[RUN];
			int count = ck_min(RUN, n - at);
			for (int i = 0; i < count; i++) memcpy(run + i, x + (at + i) * stride, 2);
			ck_to_floats(k, y + at, run, type, 2, count);
		}
	}
}
