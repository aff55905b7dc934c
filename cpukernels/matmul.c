// Matrix products. One token or a thousand go through the same tiles in the same order, so a
// result's bits depend on neither the batch nor the threads.
#include <string.h>

#include "ops.h"

enum {
	L2_RUNGS = 512, // a block that stays in L2 beside the next one
	L1_RUNGS = 64,  // a block that BF12 can expand into L1
	FEW_TILES = 4,
	OUTLIER_RATIO = 24, // to the row's mean magnitude; a normal sample of any size stays below 8
};

_Static_assert(L2_RUNGS % CK_F32_RUN == 0, "blocks must not move the runs of a sum");

typedef struct {
	const ck_kernels *k;
	const ck_matrix *m;
	const ck_tiles *tiles;
	const float *x;
	const int32_t *pick;
	char *prepared;
	size_t x_stride, prepared_stride, y_stride;
	float *y;
	int x_width, rows, splits, past_caches;
	// For a matrix with outliers.
	size_t term_bytes;
	int mask_words;
} product;

static const ck_tiles *tiles_of(const ck_kernels *k, const ck_matrix *m) {
	return &k->tiles[m->format == CK_BF12 ? CK_BF16 : m->format];
}

// The bytes that `inputs` prepared activations take.
static size_t prepared_bytes(const ck_matrix *m, int input, size_t inputs) {
	if (input == CK_INPUT_INT8) return inputs + inputs / m->block * sizeof(ck_block_header);
	return inputs * (input == CK_INPUT_BF16 ? 2 : 4);
}

// An outlier leaves the other activations of its block only a few levels. What the first term
// misses is then quantized as a second. A prepared row has the first terms, the second terms, and
// a bit for each block that has one.
static int mask_words(const ck_matrix *m) { return ck_ceil_div(m->packed_inputs / m->block, 64); }
static uint64_t *mask_of(const product *p, int row) { return (uint64_t *)(p->prepared + row * p->prepared_stride + 2 * p->term_bytes); }

size_t ck_prepared_stride(const ck_kernels *k, const ck_matrix *m) {
	size_t bytes = prepared_bytes(m, tiles_of(k, m)->input, ck_round_up(m->packed_inputs, 64));
	size_t lines = (m->outliers ? 2 * bytes + mask_words(m) * sizeof(uint64_t) : bytes) / CK_LINE + 1;
	return (lines | 1) * CK_LINE; // an odd number of lines spreads a tile's rows over the cache sets
}

static void prepare_second_terms(const product *p, int row, const float *values, int from, int n, float outlier) {
	const ck_matrix *m = p->m;
	for (int at = from; at < from + n; at += m->block, values += m->block) {
		char *first = p->prepared + row * p->prepared_stride + prepared_bytes(m, CK_INPUT_INT8, at), *second = first + p->term_bytes;
		ck_block_header header;
		memcpy(&header, first, sizeof header);
		memset(second, 0, sizeof header); // with a scale of 0 it adds nothing, whatever its codes
		if (!(127 * header.scale > outlier)) continue;
		float missed[CK_MAX_GROUP];
		for (int i = 0; i < m->block; i++) missed[i] = values[i] - header.scale * (int8_t)first[sizeof header + i];
		p->k->to_int8(second, missed, m->block, m->block);
		mask_of(p, row)[at / m->block / 64] |= 1ull << at / m->block % 64;
	}
}

static void prepare_row(const void *job, int row, char *scratch) {
	enum { CHUNK = 4096 };
	const product *p = job;
	const ck_matrix *m = p->m;
	const float *x = p->x + (p->pick ? p->pick[row] : row) * p->x_stride;
	float outlier = 0;
	if (m->outliers) {
		outlier = OUTLIER_RATIO * p->k->sum_abs(x, p->x_width) / p->x_width;
		memset(mask_of(p, row), 0, p->mask_words * sizeof(uint64_t));
	}
	for (int from = 0; from < m->packed_inputs; from += CHUNK) {
		int n = ck_min(CHUNK, m->packed_inputs - from), start = from - m->lead;
		const float *values = (float *)scratch;
		if (m->order) {
			for (int i = 0; i < n; i++) ((float *)scratch)[i] = m->order[from + i] < 0 ? 0 : x[m->order[from + i]];
		} else if (start < 0 || start + n > m->inputs) {
			int first = ck_max(start, 0), end = ck_min(start + n, m->inputs);
			memset(scratch, 0, n * sizeof(float));
			if (end > first) memcpy((float *)scratch + (first - start), x + first, (end - first) * sizeof(float));
		} else {
			values = x + start;
		}
		char *to = p->prepared + row * p->prepared_stride + prepared_bytes(m, p->tiles->input, from);
		switch (p->tiles->input) {
		case CK_INPUT_F32: memcpy(to, values, n * sizeof(float)); break;
		case CK_INPUT_BF16: p->k->to_bf16(to, values, n); break;
		default: p->k->to_int8(to, values, n, m->block);
		}
		if (m->outliers) prepare_second_terms(p, row, values, from, n, outlier);
	}
}

// Adds the second terms of the rows whose first terms a tile has just finished.
static void add_second_terms(const product *p, const ck_tile *first_terms, int panel, int row, int count, int outputs) {
	const ck_matrix *m = p->m;
	for (int word = 0; word < p->mask_words; word++) {
		uint64_t mask = 0;
		for (int r = row; r < row + count; r++) mask |= mask_of(p, r)[word];
		if (mask == 0) continue;
		ck_tile t = *first_terms;
		t.rungs = m->block / ck_rung_inputs(m->format);
		t.init_stride = p->y_stride;
		t.ahead_stride = 0;
		for (; mask; mask &= mask - 1) {
			const int block = 64 * word + __builtin_ctzll(mask);
			t.first_block = m->first_block + block;
			t.x = p->prepared + row * p->prepared_stride + p->term_bytes + block * (sizeof(ck_block_header) + m->block);
			for (t.lane = 0; t.lane < outputs; t.lane += p->tiles->width[count]) {
				t.w = m->rungs + panel * m->panel_bytes + (size_t)block * t.rungs * t.w_stride + t.lane * t.w_stride / CK_PANEL;
				t.init = t.y = p->y + row * p->y_stride + panel * CK_PANEL + t.lane;
				p->tiles->run[count](&t);
			}
		}
	}
}

// The rows that a BF12 tile multiplies while it expands a block for the other rows. On a set whose
// tile takes few, the plain tiles would do better with all of them.
static int expanding_rows(const product *p, int rows) {
	const int most = p->k->tiles[CK_BF12].max_rows;
	return rows <= most ? rows : most >= 4 ? most : 0;
}

// Aims a tile at a row and a lane of a block. The first block starts from the bias.
static inline void aim(ck_tile *t, const product *p, const char *x, int panel, int first_rung, int row) {
	static const float no_bias[CK_PANEL];
	const ck_matrix *m = p->m;
	t->x = x + row * p->prepared_stride;
	t->y = p->y + row * p->y_stride + panel * CK_PANEL + t->lane;
	t->init = first_rung > 0 ? t->y : m->bias ? m->bias + panel * CK_PANEL + t->lane : no_bias;
	t->init_stride = first_rung > 0 ? p->y_stride : 0;
}

static void panel_task(const void *job, int index, char *scratch) {
	const product *p = job;
	const ck_matrix *m = p->m;
	const int panel = index / p->splits, split = index % p->splits, format = m->format, expands = format == CK_BF12;
	const int first_row = p->rows * split / p->splits, all_rows = p->rows * (split + 1) / p->splits - first_row;
	const int early_rows = expands ? expanding_rows(p, all_rows) : 0, rows = all_rows - early_rows;
	const int tiles = ck_ceil_div(rows, p->tiles->max_rows), passes = tiles + expands;
	const int outputs = ck_min(CK_PANEL, m->outputs - panel * CK_PANEL), rungs = m->packed_inputs / ck_rung_inputs(format);
	const int read_once = passes == 1 && (expands || p->tiles->width[rows] == CK_PANEL);
	const int block_rungs = read_once ? rungs : expands && tiles <= FEW_TILES ? L1_RUNGS : L2_RUNGS;

	ck_tile t = {
		.w_stride = ck_rung_bytes(expands ? CK_BF16 : format),
		.x_stride = p->prepared_stride,
		.y_stride = p->y_stride,
		.past_caches = read_once && p->past_caches,
		.block = m->block,
		.group_shift = m->group_shift,
		.expanded = scratch,
		.expanded_stride = read_once ? 0 : ck_rung_bytes(CK_BF16),
	};
	if (m->grids) t.grid = m->grids + (size_t)panel * m->groups * ck_grid_bytes(format);
	for (int first = 0; first < rungs; first += block_rungs) {
		t.rungs = ck_min(block_rungs, rungs - first);
		if (m->grids) t.first_block = m->first_block + first * ck_rung_inputs(format) / m->block;
		const char *x = p->prepared + prepared_bytes(m, p->tiles->input, (size_t)first * ck_rung_inputs(format));
		const size_t bytes = (size_t)t.rungs * ck_rung_bytes(format);
		const char *w = m->rungs + panel * m->panel_bytes + (size_t)first * ck_rung_bytes(format);
		const char *ahead = w + (read_once ? CK_STREAM_AHEAD : bytes);
		t.ahead_stride = ck_ceil_div(CK_LINE, passes);
		if (expands) {
			t.lane = 0;
			ck_bf12_block(&t, m, panel, first, t.rungs);
			aim(&t, p, x, panel, first, first_row);
			t.ahead = ahead;
			p->k->tiles[CK_BF12].run[early_rows](&t);
			w = scratch;
			t.ahead_stride = ck_ceil_div(CK_LINE * 3 / 4, passes);
		}
		for (int tile = 0, row = first_row + early_rows; tile < tiles; tile++) {
			const int count = (rows + tile) / tiles;
			for (t.lane = 0; t.lane < outputs; t.lane += p->tiles->width[count]) {
				aim(&t, p, x, panel, first, row);
				t.w = w + t.lane * t.w_stride / CK_PANEL;
				t.ahead = ahead + (uint32_t)(bytes / CK_PANEL * ((expands + tile) * CK_PANEL + t.lane)) / passes;
				p->tiles->run[count](&t);
			}
			if (m->outliers && first + t.rungs == rungs) add_second_terms(p, &t, panel, row, count, outputs);
			row += count;
		}
	}
	for (int row = first_row; rungs == 0 && row < first_row + all_rows; row++) {
		aim(&t, p, p->prepared, panel, 0, row);
		memcpy(t.y, t.init, outputs * sizeof(float));
	}
}

void ck_matmul(ck_pool *pool, const ck_kernels *k, const ck_matrix *m, float *y, ck_shape shape, const float *x,
               ck_shape x_shape, const int32_t *pick, void *prepared, int past_caches) {
	enum { TASKS_PER_THREAD = 4, LEAST_SPLIT_ROWS = 24 };
	product p = {k, m, tiles_of(k, m), x, pick, prepared, x_shape.stride, ck_prepared_stride(k, m), shape.stride, y, x_shape.width, shape.count, 1, past_caches, 0, 0};
	if (m->outliers) p.term_bytes = prepared_bytes(m, CK_INPUT_INT8, m->packed_inputs), p.mask_words = mask_words(m);
	int panels = ck_ceil_div(m->outputs, CK_PANEL), threads = ck_pool_threads(pool);
	if (threads > 1) p.splits = ck_max(1, ck_min(ck_ceil_div(TASKS_PER_THREAD * threads, panels), p.rows / LEAST_SPLIT_ROWS));
	ck_pool_run_rows(pool, prepare_row, &p, p.rows, m->packed_inputs);
	ck_pool_run(pool, panel_task, &p, panels * p.splits);
}
