// One panel of a matrix product. One token or a thousand go through the same tiles in the same order, so a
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
static size_t term_bytes(const ck_matrix *m) { return prepared_bytes(m, CK_INPUT_INT8, m->packed_inputs); }
static uint64_t *mask_of(const ck_matrix *m, const char *prepared) { return (uint64_t *)(prepared + 2 * term_bytes(m)); }

size_t ck_prepared_stride(const ck_kernels *k, const ck_matrix *m) {
	size_t bytes = prepared_bytes(m, tiles_of(k, m)->input, ck_round_up(m->packed_inputs, 64));
	size_t lines = (m->outliers ? 2 * bytes + mask_words(m) * sizeof(uint64_t) : bytes) / CK_LINE + 1;
	return (lines | 1) * CK_LINE; // an odd number of lines spreads a tile's rows over the cache sets
}

int ck_prepare_alike(const ck_kernels *k, const ck_matrix *a, const ck_matrix *b) {
	return tiles_of(k, a)->input == tiles_of(k, b)->input && a->inputs == b->inputs && a->packed_inputs == b->packed_inputs &&
	       a->lead == b->lead && a->block == b->block && a->outliers == b->outliers && a->order == b->order;
}

static void prepare_second_terms(const ck_kernels *k, const ck_matrix *m, char *prepared, const float *values, int from, int n, float outlier) {
	for (int at = from; at < from + n; at += m->block, values += m->block) {
		char *first = prepared + prepared_bytes(m, CK_INPUT_INT8, at), *second = first + term_bytes(m);
		ck_block_header header;
		memcpy(&header, first, sizeof header);
		memset(second, 0, sizeof header); // with a scale of 0 it adds nothing, whatever its codes
		if (!(127 * header.scale > outlier)) continue;
		float missed[CK_MAX_GROUP];
		for (int i = 0; i < m->block; i++) missed[i] = values[i] - header.scale * (int8_t)first[sizeof header + i];
		k->to_int8(second, missed, m->block, m->block);
		mask_of(m, prepared)[at / m->block / 64] |= 1ull << at / m->block % 64;
	}
}

void ck_prepare(const ck_kernels *k, const ck_matrix *m, char *prepared, const float *x, int width, char *scratch) {
	enum { CHUNK = 4096 };
	const int input = tiles_of(k, m)->input;
	float outlier = 0;
	if (m->outliers) {
		outlier = OUTLIER_RATIO * k->sum_abs(x, width) / width;
		memset(mask_of(m, prepared), 0, mask_words(m) * sizeof(uint64_t));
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
		char *to = prepared + prepared_bytes(m, input, from);
		switch (input) {
		case CK_INPUT_F32: memcpy(to, values, n * sizeof(float)); break;
		case CK_INPUT_BF16: k->to_bf16(to, values, n); break;
		default: k->to_int8(to, values, n, m->block);
		}
		if (m->outliers) prepare_second_terms(k, m, prepared, values, from, n, outlier);
	}
}

// A tile, and the lanes that it has to cover in strips of its width.
typedef struct {
	ck_tile_fn *run;
	int width, first_lane, end_lane;
} sweep;

// Adds the second terms of the rows whose first terms a tile has just finished.
static void add_second_terms(const ck_block *b, const ck_tile *first_terms, sweep s, int row, int count) {
	const ck_matrix *m = b->m;
	const int words = mask_words(m);
	const size_t second = term_bytes(m);
	for (int word = 0; word < words; word++) {
		uint64_t mask = 0;
		for (int r = row; r < row + count; r++) mask |= ((const uint64_t *)(b->x + r * b->x_stride + 2 * second))[word];
		if (mask == 0) continue;
		ck_tile t = *first_terms;
		t.rungs = m->block / ck_rung_inputs(m->format);
		t.init_stride = b->y_stride;
		t.ahead_stride = 0;
		for (; mask; mask &= mask - 1) {
			const int block = 64 * word + __builtin_ctzll(mask);
			t.first_block = m->first_block + block;
			t.x = b->x + row * b->x_stride + second + block * (sizeof(ck_block_header) + m->block);
			for (t.lane = s.first_lane; t.lane < s.end_lane; t.lane += s.width) {
				t.w = m->rungs + b->panel * m->panel_bytes + (size_t)block * t.rungs * t.w_stride + t.lane * t.w_stride / CK_PANEL;
				t.init = t.y = b->y + row * b->y_stride + t.lane;
				s.run(&t);
			}
		}
	}
}

// The rows that a BF12 tile multiplies while it expands a block for the other rows. On a set whose
// tile takes few, the plain tiles would do better with all of them.
static int expanding_rows(const ck_kernels *k, int rows) {
	const int most = k->tiles[CK_BF12].max_rows;
	return rows <= most ? rows : most >= 4 ? most : 0;
}

// Aims a tile at a row and a lane of some rungs. The first ones start from the bias.
static inline void aim(ck_tile *t, const ck_block *b, const char *x, int first_rung, int row) {
	static const float no_bias[CK_PANEL];
	t->x = x + row * b->x_stride;
	t->y = b->y + row * b->y_stride + t->lane;
	t->init = first_rung > 0 ? t->y : b->m->bias ? b->m->bias + b->panel * CK_PANEL + t->lane : no_bias;
	t->init_stride = first_rung > 0 ? b->y_stride : 0;
}

void ck_multiply(const ck_kernels *k, const ck_block *b, char *scratch) {
	const ck_matrix *m = b->m;
	const ck_tiles *kinds = tiles_of(k, m);
	const int panel = b->panel, format = m->format, expands = format == CK_BF12, in_strips = b->end_lane - b->first_lane < CK_PANEL;
	const int early_rows = expands ? expanding_rows(k, b->rows) : 0, rows = b->rows - early_rows;
	const int tiles = ck_ceil_div(rows, kinds->max_rows), passes = tiles + expands;
	const int outputs = ck_min(b->end_lane, m->outputs - panel * CK_PANEL), rungs = m->packed_inputs / ck_rung_inputs(format);
	const int read_once = passes == 1 && (expands || in_strips || kinds->width[rows] == CK_PANEL);
	const int block_rungs = read_once ? rungs : expands && tiles <= FEW_TILES ? L1_RUNGS : L2_RUNGS;

	ck_tile t = {
		.w_stride = ck_rung_bytes(expands ? CK_BF16 : format),
		.x_stride = b->x_stride,
		.y_stride = b->y_stride,
		.past_caches = read_once && !in_strips && b->past_caches,
		.block = m->block,
		.group_shift = m->group_shift,
		.expanded = scratch,
		.expanded_stride = read_once ? 0 : ck_rung_bytes(CK_BF16),
	};
	if (m->grids) t.grid = m->grids + (size_t)panel * m->groups * ck_grid_bytes(format);
	for (int first = 0; first < rungs; first += block_rungs) {
		t.rungs = ck_min(block_rungs, rungs - first);
		if (m->grids) t.first_block = m->first_block + first * ck_rung_inputs(format) / m->block;
		const char *x = b->x + prepared_bytes(m, kinds->input, (size_t)first * ck_rung_inputs(format));
		const size_t bytes = (size_t)t.rungs * ck_rung_bytes(format);
		const char *w = m->rungs + panel * m->panel_bytes + (size_t)first * ck_rung_bytes(format);
		const char *ahead = w + (read_once ? CK_STREAM_AHEAD : bytes);
		t.ahead_stride = in_strips ? CK_LINE * CK_PANEL / CK_STRIP : ck_ceil_div(CK_LINE, passes);
		if (expands) {
			t.lane = 0;
			ck_bf12_block(&t, m, panel, first, t.rungs);
			aim(&t, b, x, first, 0);
			t.ahead = ahead;
			k->tiles[CK_BF12].run[early_rows](&t);
			w = scratch;
			t.ahead_stride = ck_ceil_div(CK_LINE * 3 / 4, passes);
		}
		for (int tile = 0, row = early_rows; tile < tiles; tile++) {
			const int count = (rows + tile) / tiles;
			const sweep s = {in_strips ? k->strips[format] : kinds->run[count], in_strips ? CK_STRIP : kinds->width[count], b->first_lane, outputs};
			for (t.lane = s.first_lane; t.lane < s.end_lane; t.lane += s.width) {
				aim(&t, b, x, first, row);
				t.w = w + t.lane * t.w_stride / CK_PANEL;
				// A strip prefetches its own lines, and other tiles share all of the next block's.
				if (in_strips) t.ahead = t.w + CK_STREAM_AHEAD * (CK_PANEL / CK_STRIP);
				else t.ahead = ahead + (uint32_t)(bytes / CK_PANEL * ((expands + tile) * CK_PANEL + t.lane)) / passes;
				s.run(&t);
			}
			if (m->outliers && first + t.rungs == rungs) add_second_terms(b, &t, s, row, count);
			row += count;
		}
	}
	t.lane = b->first_lane;
	for (int row = 0; rungs == 0 && t.lane < outputs && row < b->rows; row++) {
		aim(&t, b, b->x, 0, row);
		memcpy(t.y, t.init, (outputs - t.lane) * sizeof(float));
	}
}
