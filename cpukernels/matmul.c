// Matrix products. One token or a thousand go through the same tiles in the same order, so a
// result's bits depend on neither the batch nor the threads.
#include <string.h>

#include "ops.h"

enum {
	L2_STEPS = 512, // a block that stays in L2 beside the next one
	L1_STEPS = 32,  // a block that BF12 can expand into L1
	FEW_TILES = 4,
	OUTLIER_RATIO = 16, // to the row's mean magnitude; a normal sample of any size stays below 8
};

typedef struct {
	const ck_kernels *k;
	const ck_matrix *m;
	const ck_tiles *tiles;
	const float *x;
	const int32_t *pick;
	char *prepared;
	size_t x_stride, prepared_stride, y_stride;
	float *y;
	int x_width, rows, splits;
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
static size_t term_bytes(const ck_matrix *m) { return prepared_bytes(m, CK_INPUT_INT8, m->packed_inputs); }
static int mask_words(const ck_matrix *m) { return ck_ceil_div(m->packed_inputs / m->block, 64); }
static uint64_t *mask_of(const product *p, int row) { return (uint64_t *)(p->prepared + row * p->prepared_stride + 2 * term_bytes(p->m)); }

size_t ck_prepared_stride(const ck_kernels *k, const ck_matrix *m) {
	size_t bytes = prepared_bytes(m, tiles_of(k, m)->input, ck_round_up(m->packed_inputs, 64));
	size_t lines = (m->outliers ? 2 * bytes + mask_words(m) * sizeof(uint64_t) : bytes) / CK_LINE + 1;
	return (lines | 1) * CK_LINE; // an odd number of lines spreads a tile's rows over the cache sets
}

static void prepare_second_terms(const product *p, int row, const float *values, int from, int n, float outlier) {
	const ck_matrix *m = p->m;
	for (int at = from; at < from + n; at += m->block, values += m->block) {
		char *first = p->prepared + row * p->prepared_stride + prepared_bytes(m, CK_INPUT_INT8, at), *second = first + term_bytes(m);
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
		memset(mask_of(p, row), 0, mask_words(m) * sizeof(uint64_t));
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

// Adds the second terms of a tile's rows. t is a tile of the same panel.
static void add_second_terms(const product *p, ck_tile t, int panel, int row, int count, int outputs) {
	const ck_matrix *m = p->m;
	t.steps = m->block / ck_step_inputs(m->format);
	t.init_stride = p->y_stride;
	t.ahead_stride = 0;
	for (int word = 0; word < mask_words(m); word++) {
		uint64_t mask = 0;
		for (int r = row; r < row + count; r++) mask |= mask_of(p, r)[word];
		for (; mask; mask &= mask - 1) {
			const int block = 64 * word + __builtin_ctzll(mask);
			t.first_block = m->first_block + block;
			t.x = p->prepared + row * p->prepared_stride + term_bytes(m) + prepared_bytes(m, CK_INPUT_INT8, block * m->block);
			for (t.lane = 0; t.lane < outputs; t.lane += p->tiles->width[count]) {
				t.w = m->steps + panel * m->panel_bytes + (size_t)block * t.steps * t.w_stride + t.lane * t.w_stride / CK_PANEL;
				t.init = t.y = p->y + row * p->y_stride + panel * CK_PANEL + t.lane;
				p->tiles->run[count](&t);
			}
		}
	}
}

// Expands a block of a BF12 panel. Returns the first patch of the blocks after it.
static const ck_patch *expand(const product *p, int panel, char *to, int first, int steps, const ck_patch *patch) {
	const ck_matrix *m = p->m;
	const ck_bf12_panel *info = &m->bf12[panel];
	p->k->expand_bf12(to, m->steps + panel * m->panel_bytes + (size_t)first * ck_step_bytes(CK_BF12), steps, info->base, CK_STREAM_AHEAD);
	uint32_t from = first * 2 * CK_PANEL, end = from + steps * 2 * CK_PANEL;
	for (const ck_patch *last = m->patches + info->first_patch + info->patches; patch < last && patch->index < end; patch++) {
		memcpy(to + 2 * (patch->index - from), &patch->word, 2);
	}
	return patch;
}

static void panel_task(const void *job, int index, char *scratch) {
	static const float no_bias[CK_PANEL];
	const product *p = job;
	const ck_matrix *m = p->m;
	const int panel = index / p->splits, split = index % p->splits, format = m->format;
	const int first_row = p->rows * split / p->splits, rows = p->rows * (split + 1) / p->splits - first_row;
	const int tiles = ck_ceil_div(rows, p->tiles->max_rows), outputs = ck_min(CK_PANEL, m->outputs - panel * CK_PANEL);
	const int step_inputs = ck_step_inputs(format), steps = m->packed_inputs / step_inputs;
	const int read_once = tiles == 1 && p->tiles->width[rows] == CK_PANEL;
	const int block_steps = format == CK_BF12 && tiles <= FEW_TILES ? L1_STEPS : read_once ? steps : L2_STEPS;
	const float *bias = m->bias ? m->bias + panel * CK_PANEL : no_bias;
	const ck_patch *patch = format == CK_BF12 ? m->patches + m->bf12[panel].first_patch : NULL;

	ck_tile t = {
		.w_stride = ck_step_bytes(format == CK_BF12 ? CK_BF16 : format),
		.x_stride = p->prepared_stride,
		.y_stride = p->y_stride,
		.ahead_stride = ck_ceil_div(format == CK_BF12 ? CK_LINE * 3 / 4 : CK_LINE, tiles),
		.block = m->block,
		.group_shift = m->group_shift,
	};
	if (m->grids) t.grid = m->grids + (size_t)panel * m->groups * ck_grid_bytes(format);
	for (int first = 0; first < steps; first += block_steps) {
		t.steps = ck_min(block_steps, steps - first);
		if (m->grids) t.first_block = m->first_block + first * step_inputs / m->block;
		const size_t bytes = (size_t)t.steps * ck_step_bytes(format);
		const char *w = m->steps + panel * m->panel_bytes + (size_t)first * ck_step_bytes(format);
		const char *ahead = w + (read_once && format != CK_BF12 ? CK_STREAM_AHEAD : bytes);
		if (format == CK_BF12) {
			patch = expand(p, panel, scratch, first, t.steps, patch);
			w = scratch;
		}
		const char *x = p->prepared + prepared_bytes(m, p->tiles->input, (size_t)first * step_inputs);
		for (int tile = 0, row = first_row; tile < tiles; tile++) {
			const int count = (rows + tile) / tiles, width = p->tiles->width[count];
			t.x = x + row * p->prepared_stride;
			for (t.lane = 0; t.lane < outputs; t.lane += width) {
				t.w = w + t.lane * t.w_stride / CK_PANEL;
				t.y = p->y + row * p->y_stride + panel * CK_PANEL + t.lane;
				t.init = first == 0 ? bias + t.lane : t.y;
				t.init_stride = first == 0 ? 0 : p->y_stride;
				t.ahead = ahead + bytes * (tile * CK_PANEL + t.lane) / CK_PANEL / tiles;
				p->tiles->run[count](&t);
			}
			if (m->outliers && first + t.steps == steps) add_second_terms(p, t, panel, row, count, outputs);
			row += count;
		}
	}
	for (int row = first_row; steps == 0 && row < first_row + rows; row++) {
		memcpy(p->y + row * p->y_stride + panel * CK_PANEL, bias, outputs * sizeof(float));
	}
}

void ck_matmul(ck_pool *pool, const ck_kernels *k, const ck_matrix *m, float *y, ck_shape shape, const float *x,
               ck_shape x_shape, const int32_t *pick, void *prepared) {
	enum { TASKS_PER_THREAD = 4, LEAST_SPLIT_ROWS = 24 };
	product p = {k, m, tiles_of(k, m), x, pick, prepared, x_shape.stride, ck_prepared_stride(k, m), shape.stride, y, x_shape.width, shape.count, 1};
	int panels = ck_ceil_div(m->outputs, CK_PANEL), threads = ck_pool_threads(pool);
	if (threads > 1) p.splits = ck_max(1, ck_min(ck_ceil_div(TASKS_PER_THREAD * threads, panels), p.rows / LEAST_SPLIT_ROWS));
	ck_pool_run_rows(pool, prepare_row, &p, p.rows, m->packed_inputs);
	ck_pool_run(pool, panel_task, &p, panels * p.splits);
}
