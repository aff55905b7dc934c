// One panel of a matrix product. One token or a thousand go through the same sums in the same order, so a
// result's bits depend on neither the batch nor the threads.
#include <string.h>

#include "prepare.h"

enum {
	L2_RUNGS = 512, // a stretch that stays in L2 beside the next one
	NESTED_INPUTS = 2048, // the same for nested scales
	L1_RUNGS = 64, // a stretch that BF12 can expand into L1
	FEW_ROWS = 24,
	STRETCH_BYTES = L2_RUNGS * 4 * CK_PANEL,
};

_Static_assert(L1_RUNGS % CK_F32_RUN == 0 && L2_RUNGS % L1_RUNGS == 0, "stretches must not move the runs of a sum");
_Static_assert(3 * STRETCH_BYTES <= CK_SCRATCH_BYTES, "a stretch of BF16, an expanded one and its grids must fit a thread's scratch");

// How a block is multiplied. The rungs go by in stretches, and each stretch through all rows.
typedef struct {
	const ck_tiles *kinds;
	ck_expand_fn *expand;
	int in_strips, end_lane;
	int early_rows, tiles; // BF12 multiplies the early rows while it expands, and the tiles share the others
	int passes, read_once, stretch;
} course;

// On a set whose BF12 tile takes few rows, the plain tiles would do better with all of them.
static int early_rows_of(const ck_kernels *k, int rows) {
	const int most = k->tiles[CK_BF12].max_rows;
	return rows <= most ? rows : most >= 4 ? most : 0;
}

static course course_of(const ck_kernels *k, const ck_block *b) {
	const ck_matrix *m = b->m;
	const int bf12 = m->format == CK_BF12;
	course c = {
		.kinds = ck_tiles_of(k, m),
		.in_strips = b->end_lane - b->first_lane < CK_PANEL,
		.end_lane = ck_min(b->end_lane, m->outputs - b->panel * CK_PANEL),
		.early_rows = bf12 ? early_rows_of(k, b->rows) : 0,
	};
	const int rows = b->rows - c.early_rows;
	const ck_bulk *bulk = &k->bulk[bf12 ? CK_BF16 : m->format];
	if (bulk->least_rows > 0 && rows >= bulk->least_rows) c.kinds = &bulk->tiles, c.expand = bulk->expand;
	c.tiles = ck_ceil_div(rows, c.kinds->max_rows);
	c.passes = c.tiles + bf12;
	c.read_once = c.passes == 1 && !c.expand && (bf12 || c.in_strips || c.kinds->width[ck_height(rows)] == CK_PANEL);
	if (c.read_once) c.stretch = m->packed_inputs / ck_rung_inputs(m->format);
	else if (bf12 && rows <= FEW_ROWS) c.stretch = L1_RUNGS;
	else if (ck_is_nested(m->format)) c.stretch = NESTED_INPUTS / ck_rung_inputs(m->format);
	else c.stretch = c.expand && ck_rung_inputs(m->format) == 8 ? L2_RUNGS / 2 : L2_RUNGS;
	return c;
}

// Aims a tile at some rungs of the panel, as they are stored, and at their inputs in a row.
static inline void aim_at_rungs(ck_tile *t, const ck_block *b, int input, const char *row, int first, int rungs) {
	const ck_matrix *m = b->m;
	const int first_input = first * ck_rung_inputs(m->format);
	t->w = m->rungs + b->panel * m->panel_bytes + (size_t)first * ck_rung_bytes(m->format);
	t->w_stride = ck_rung_bytes(m->format), t->rungs = rungs;
	t->x = row + first_input * ck_input_bytes(input);
	if (!m->grids) return;
	t->grid = ck_grids_of(m, b->panel);
	t->factors = t->grid + ck_factors_at(m, ck_is_nested(m->format) ? first_input / m->block : 0);
	t->block = m->block, t->first_block = m->first_block + first_input / m->block, t->group_shift = m->group_shift;
	t->headers_at = ck_code_bytes(m) - first_input + first_input / m->block * sizeof(ck_block_header);
}

// Aims a tile at a row of the result, from its lane on. The first rungs start from the bias.
static inline void aim_at_result(ck_tile *t, const ck_block *b, int first_rung, int row) {
	static const float no_bias[CK_PANEL];
	t->y = b->y + row * b->y_stride + t->lane;
	t->init = first_rung > 0 ? t->y : b->m->bias ? b->m->bias + b->panel * CK_PANEL + t->lane : no_bias;
	t->init_stride = first_rung > 0 ? b->y_stride : 0;
}

// Adds the second terms of some rows whose first terms are done, with as few rows at once as a plain tile takes.
static void add_second_terms(const ck_kernels *k, const ck_block *b, const course *c, int row, int end_row) {
	const ck_matrix *m = b->m;
	const ck_tiles *kinds = ck_tiles_of(k, m);
	const int rungs = m->block / ck_rung_inputs(m->format), words = ck_mask_words(m);
	for (int count; row < end_row; row += count) {
		count = ck_height(ck_min(kinds->max_rows, end_row - row));
		const char *x = b->x + row * b->x_stride;
		for (int word = 0; word < words; word++) {
			uint64_t mask = 0;
			for (int r = 0; r < count; r++) mask |= ck_mask_of(m, x + r * b->x_stride)[word];
			for (; mask; mask &= mask - 1) {
				ck_tile t = {.rows = count, .x_stride = b->x_stride, .init_stride = b->y_stride, .y_stride = b->y_stride, .ahead = x};
				aim_at_rungs(&t, b, CK_INPUT_INT8, x + ck_term_bytes(m), (64 * word + __builtin_ctzll(mask)) * rungs, rungs);
				const char *w = t.w;
				for (t.lane = b->first_lane; t.lane < c->end_lane; t.lane += c->in_strips ? CK_STRIP : kinds->width[count]) {
					t.w = w + t.lane * t.w_stride / CK_PANEL;
					t.init = t.y = b->y + row * b->y_stride + t.lane;
					(c->in_strips ? k->strips[m->format] : kinds->run[count])(&t);
				}
			}
		}
	}
}

static void multiply_stretch(const ck_kernels *k, const ck_block *b, const course *c, ck_tile *t, int first, int is_last) {
	const ck_matrix *m = b->m;
	const size_t bytes = t->rungs * t->w_stride;
	const char *ahead = t->w + (c->read_once ? CK_STREAM_AHEAD : bytes), *x = t->x;
	t->ahead_stride = ck_ceil_div(CK_LINE, c->passes);
	if (m->format == CK_BF12) {
		t->lane = 0;
		ck_bf12_block(t, m, b->panel, first, t->rungs);
		aim_at_result(t, b, first, 0);
		t->ahead = ahead;
		k->tiles[CK_BF12].run[c->early_rows](t);
		t->w = t->expanded, t->w_stride = ck_rung_bytes(CK_BF16);
	}
	if (c->tiles == 0) return;
	if (c->expand) c->expand(t, t->expanded + STRETCH_BYTES);
	t->ahead_stride = c->in_strips ? CK_LINE * CK_PANEL / CK_STRIP : ck_ceil_div(CK_LINE * bytes / (t->rungs * t->w_stride), c->passes);
	const char *w = t->w;
	for (int tile = 0, row = c->early_rows; tile < c->tiles; tile++, row += t->rows) {
		t->rows = (b->rows - c->early_rows + tile) / c->tiles;
		t->x = x + row * b->x_stride;
		for (t->lane = b->first_lane; t->lane < c->end_lane; t->lane += c->in_strips ? CK_STRIP : c->kinds->width[ck_height(t->rows)]) {
			aim_at_result(t, b, first, row);
			t->w = w + t->lane * t->w_stride / CK_PANEL;
			// A strip prefetches its own lines, and other tiles share all of the next stretch's.
			if (c->in_strips) t->ahead = t->w + CK_STREAM_AHEAD * (CK_PANEL / CK_STRIP);
			else t->ahead = ahead + (uint32_t)(bytes / CK_PANEL * ((c->passes - c->tiles + tile) * CK_PANEL + t->lane)) / c->passes;
			(c->in_strips ? k->strips[m->format] : c->kinds->run[ck_height(t->rows)])(t);
		}
		if (m->outliers && is_last) add_second_terms(k, b, c, row, row + t->rows);
	}
}

void ck_multiply(const ck_kernels *k, const ck_block *b, char *scratch) {
	const course c = course_of(k, b);
	const int rungs = b->m->packed_inputs / ck_rung_inputs(b->m->format);
	ck_tile t = {
		.x_stride = b->x_stride,
		.y_stride = b->y_stride,
		.past_caches = c.read_once && !c.in_strips && b->past_caches,
		.expanded = scratch,
		.keeps_expanded = !c.read_once,
	};
	for (int first = 0; first < rungs; first += c.stretch) {
		aim_at_rungs(&t, b, c.kinds->input, b->x, first, ck_min(c.stretch, rungs - first));
		multiply_stretch(k, b, &c, &t, first, first + c.stretch >= rungs);
	}
	t.lane = b->first_lane;
	for (int row = 0; rungs == 0 && t.lane < c.end_lane && row < b->rows; row++) {
		aim_at_result(&t, b, 0, row);
		memcpy(t.y, t.init, (c.end_lane - t.lane) * sizeof(float));
	}
}
