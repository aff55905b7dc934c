// Causal attention over a paged cache. A task takes the query heads of one KV head, for the tokens
// of one span, a page at a time with a running softmax. Pages lie on absolute positions, so a
// token's result does not depend on how its sequence was split into steps.
#include <limits.h>
#include <string.h>

#include "ops.h"

enum { MAX_HEAD_SIZE = 512, BLOCK_ROWS = 96, F16_MAX = 65504 };

typedef struct {
	const ck_kernels *kernels;
	const ck_attention *a;
	char *cache;
	const ck_span *spans;
	const int32_t *pages;
	const float *slopes, *q, *k, *v;
	float *y;
	int slices;
	size_t element, key_bytes, head_bytes;
} attention;

// The queries that share the passes over the pages. A row is one head of one token.
typedef struct {
	float queries[BLOCK_ROWS * MAX_HEAD_SIZE], out[BLOCK_ROWS * MAX_HEAD_SIZE];
	float scores[CK_MAX_TILE_ROWS * CK_PANEL];
	ck_softmax_row state[BLOCK_ROWS];
} block;

_Static_assert(sizeof(block) <= CK_SCRATCH_BYTES, "a block must fit a thread's scratch");

static char *keys_of(const attention *j, const ck_span *span, int page, int kv_head) {
	return j->cache + j->pages[span->pages + page] * j->a->page_bytes + kv_head * j->head_bytes;
}

static void store_task(const void *job, int index, char *scratch) {
	const attention *j = job;
	const ck_attention *a = j->a;
	const ck_span *span = &j->spans[index / a->kv_heads];
	const int kv_head = index % a->kv_heads, size = a->head_size;
	for (int i = 0; i < span->count; i++) {
		const int position = span->position + i, slot = position % CK_PANEL;
		const float *key = j->k + (size_t)(span->row + i) * a->k_stride + kv_head * size;
		const float *value = j->v + (size_t)(span->row + i) * a->v_stride + kv_head * size;
		char *keys = keys_of(j, span, position / CK_PANEL, kv_head);
		char *values = keys + j->key_bytes + slot * a->padded_head_size * j->element;
		if (a->format == CK_F32) {
			for (int d = 0; d < size; d++) ((float *)keys)[d * CK_PANEL + slot] = key[d];
			memcpy(values, value, size * sizeof(float));
		} else {
			j->kernels->to_f16(scratch, key, size, F16_MAX);
			for (int d = 0; d < size; d++) ((uint16_t *)keys)[d * CK_PANEL + slot] = ((uint16_t *)scratch)[d];
			j->kernels->to_f16(values, value, size, F16_MAX);
		}
	}
}

// Runs t over `width` outputs, in wide strips and then in single vectors.
static void run_strips(const attention *j, ck_tile t, int rows, int width) {
	const ck_tiles *tiles = &j->kernels->tiles[j->a->format];
	for (int done = 0; done < width;) {
		if (width - done < tiles->width[rows]) tiles = &j->kernels->narrow_tiles[j->a->format];
		const int strip = tiles->width[rows];
		tiles->run[rows](&t);
		t.w += strip * j->element;
		t.ahead += strip * j->element * t.rungs * t.ahead_stride / CK_LINE;
		t.init += strip;
		t.y += strip;
		done += strip;
	}
}

static void attend_block(const attention *j, block *b, const ck_span *span, int kv_head, int rows) {
	static const float zeros[CK_PANEL];
	const ck_attention *a = j->a;
	const int width = a->padded_head_size, tiles = ck_ceil_div(rows, j->kernels->tiles[a->format].max_rows);
	const ck_softmax softmax = {a->scale, a->soft_cap, a->window ? a->window : INT_MAX, a->coarse_slopes, width};
	const int last_page = b->state[rows - 1].position / CK_PANEL;
	for (int page = ck_max(0, b->state[0].position + 1 - softmax.window) / CK_PANEL; page <= last_page; page++) {
		const char *keys = keys_of(j, span, page, kv_head), *next = keys_of(j, span, ck_min(page + 1, last_page), kv_head);
		const int first_key = page * CK_PANEL;
		for (int tile = 0, row = 0, count; tile < tiles; tile++, row += count) {
			count = (rows + tile) / tiles;
			const int visible = ck_min(CK_PANEL, b->state[row + count - 1].position + 1 - first_key);
			if (visible <= 0) continue;
			float *out = b->out + row * width;
			ck_tile t = {
				.w = keys, .w_stride = CK_PANEL * j->element, .rungs = a->head_size,
				.x = (char *)(b->queries + row * width), .x_stride = width * sizeof(float),
				.init = zeros, .y = b->scores, .y_stride = CK_PANEL,
				.ahead = next + j->key_bytes * tile / tiles, .ahead_stride = ck_ceil_div(CK_LINE, tiles),
			};
			run_strips(j, t, count, CK_PANEL);
			j->kernels->softmax(&softmax, b->state + row, b->scores, out, count, first_key);
			// Later slots hold stale values, which even a zero weight must not touch.
			t = (ck_tile){
				.w = keys + j->key_bytes, .w_stride = width * j->element, .rungs = visible,
				.x = (char *)b->scores, .x_stride = CK_PANEL * sizeof(float),
				.init = out, .init_stride = width, .y = out, .y_stride = width,
				.ahead = next + j->key_bytes + (j->head_bytes - j->key_bytes) * tile / tiles, .ahead_stride = t.ahead_stride,
			};
			run_strips(j, t, count, width);
		}
	}
}

static void attend_task(const void *job, int index, char *scratch) {
	const attention *j = job;
	const ck_attention *a = j->a;
	block *b = (block *)scratch;
	const int slice = index % j->slices, kv_head = index / j->slices / a->spans;
	const ck_span *span = &j->spans[index / j->slices % a->spans];

	// This rank may hold only some of the KV head's query heads.
	const int group_start = (a->first_head / a->group + kv_head) * a->group - a->first_head;
	const int first_head = ck_max(group_start, 0), heads = ck_min(group_start + a->group, a->heads) - first_head;
	const int all = span->count * heads, end = all * (slice + 1) / j->slices, size = a->head_size, width = a->padded_head_size;

	for (int first = all * slice / j->slices; first < end; first += BLOCK_ROWS) {
		const int rows = ck_min(BLOCK_ROWS, end - first);
		for (int r = 0; r < rows; r++) {
			int token = (first + r) / heads, head = first_head + (first + r) % heads;
			memcpy(b->queries + r * width, j->q + (size_t)(span->row + token) * a->q_stride + head * size, size * sizeof(float));
			b->state[r] = (ck_softmax_row){.max = -1e30f, .slope = j->slopes ? j->slopes[head] : 0, .position = span->position + token};
		}
		memset(b->out, 0, rows * width * sizeof(float));
		attend_block(j, b, span, kv_head, rows);
		for (int r = 0; r < rows; r++) {
			int token = (first + r) / heads, head = first_head + (first + r) % heads;
			float sums[2];
			j->kernels->moments(sums, b->state[r].sums, 16, 0);
			j->kernels->add_scaled(j->y + (size_t)(span->row + token) * a->y_stride + head * size, NULL, b->out + r * width, size, 1 / sums[0]);
		}
	}
}

void ck_attend(ck_pool *pool, const ck_kernels *kernels, const ck_attention *a, void *cache, const ck_span *spans,
               const int32_t *pages, const float *slopes, float *y, const float *q, const float *k, const float *v) {
	attention j = {.kernels = kernels, .a = a, .cache = cache, .spans = spans, .pages = pages, .slopes = slopes, .q = q, .k = k, .v = v, .y = y};
	const int tasks = a->spans * a->kv_heads;
	j.slices = ck_ceil_div(ck_pool_threads(pool), tasks);
	j.element = a->format == CK_F32 ? 4 : 2;
	j.key_bytes = a->head_size * CK_PANEL * j.element;
	j.head_bytes = j.key_bytes + a->padded_head_size * CK_PANEL * j.element;
	ck_pool_run_rows(pool, store_task, &j, tasks, 16 * spans[0].count * a->head_size);
	ck_pool_run(pool, attend_task, &j, tasks * j.slices);
}
