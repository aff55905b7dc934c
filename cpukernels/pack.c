// Packs checkpoint rows into panels, 128 inputs at a time.
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "ops.h"
#include "windows.h"

enum { CHUNK = CK_MAX_GROUP, PANEL_PATCHES = 32768 };

typedef struct {
	float rows[CK_PANEL][CHUNK];
	float columns[CHUNK][CK_PANEL];
	uint16_t plain[CHUNK * CK_PANEL];
	uint32_t outside[CHUNK * CK_PANEL];
	ck_patch patches[PANEL_PATCHES];
	// The source of each row of the panel, and the row's number in it.
	const ck_source *source[CK_PANEL];
	int source_row[CK_PANEL];
	int outputs;
} workspace;

_Static_assert(sizeof(workspace) <= CK_SCRATCH_BYTES, "the workspace must fit a thread's scratch");

typedef struct {
	const ck_kernels *k;
	const ck_matrix *m;
	const ck_source *sources;
	ck_packing how;
	atomic_int bad_row, unfit_row, too_many_patches;
	atomic_uint patches;
} packing;

static void find_sources(const packing *p, int panel, workspace *ws) {
	const ck_source *source = p->sources;
	int row = panel * CK_PANEL;
	ws->outputs = ck_min(CK_PANEL, p->m->outputs - row);
	for (int i = 0; i < ws->outputs; i++, row++) {
		for (; row >= source->rows; source++) row -= source->rows;
		ws->source[i] = source;
		ws->source_row[i] = row;
	}
}

typedef float quad __attribute__((vector_size(16)));

static void transpose(workspace *ws) {
	for (int i = 0; i < CK_PANEL; i += 4) {
		for (int j = 0; j < CHUNK; j += 4) {
			quad r[4];
			for (int n = 0; n < 4; n++) memcpy(&r[n], &ws->rows[i + n][j], sizeof(quad));
			quad a = {r[0][0], r[1][0], r[0][1], r[1][1]}, b = {r[2][0], r[3][0], r[2][1], r[3][1]};
			quad c = {r[0][2], r[1][2], r[0][3], r[1][3]}, d = {r[2][2], r[3][2], r[2][3], r[3][3]};
			quad out[4] = {{a[0], a[1], b[0], b[1]}, {a[2], a[3], b[2], b[3]}, {c[0], c[1], d[0], d[1]}, {c[2], c[3], d[2], d[3]}};
			for (int n = 0; n < 4; n++) memcpy(&ws->columns[j + n][i], &out[n], sizeof(quad));
		}
	}
}

// Fills ws->columns with n source columns, then zeros.
static void load_columns(const packing *p, workspace *ws, int first, int n) {
	if (n < CHUNK || ws->outputs < CK_PANEL) memset(ws->rows, 0, sizeof ws->rows);
	for (int i = 0; i < ws->outputs; i++) {
		const ck_source *s = ws->source[i];
		const char *from = s->data + ws->source_row[i] * s->row_stride + first * s->column_stride;
		// The hardware does not follow 64 streams.
		for (int line = 0; line < 4; line++) __builtin_prefetch(from + (CHUNK + line * CHUNK / 4) * s->column_stride, 0, 2);
		ck_to_floats(p->k, ws->rows[i], from, s->type, s->column_stride, n);
	}
	transpose(ws);
}

static int first_bad_row(const workspace *ws) {
	int row = 0;
	for (; row < ws->outputs - 1; row++) {
		for (int j = 0; j < CHUNK; j++) {
			if (!isfinite(ws->rows[row][j])) return row;
		}
	}
	return row;
}

// Reports whether the columns just loaded are finite, and notes their row if not.
static int finite_columns(packing *p, const workspace *ws, int panel) {
	if (p->k->all_finite(ws->columns[0], CHUNK * CK_PANEL)) return 1;
	p->bad_row = panel * CK_PANEL + first_bad_row(ws);
	return 0;
}

static void pack_floats(packing *p, int panel, workspace *ws, char *to) {
	const ck_matrix *m = p->m;
	for (int at = 0; at < m->inputs; at += CHUNK) {
		int n = ck_min(CHUNK, m->packed_inputs - at);
		load_columns(p, ws, p->how.first_column + at, ck_min(CHUNK, m->inputs - at));
		if (p->how.finite && !finite_columns(p, ws, panel)) return;
		switch (m->format) {
		case CK_F32: memcpy(to, ws->columns, n * sizeof ws->columns[0]); break;
		case CK_F16: p->k->to_f16(to, ws->columns[0], n * CK_PANEL); break;
		default: p->k->encode_bf16(to, ws->columns[0], n);
		}
		to += n / ck_rung_inputs(m->format) * ck_rung_bytes(m->format);
	}
}

// The lowest magnitude of the 16 binades that hold the most weights of a sample.
static uint32_t choose_base(const packing *p, workspace *ws) {
	int n = ck_min(CHUNK, p->m->inputs), counts[256] = {0}, inside = 0, most = 0, best = 0;
	load_columns(p, ws, p->how.first_column + (p->m->inputs - n) / 2, n);
	for (int i = 0; i < ws->outputs; i++) {
		for (int j = 0; j < n; j++) {
			uint32_t bits;
			memcpy(&bits, &ws->rows[i][j], sizeof bits);
			counts[bits >> 23 & 0xff]++;
		}
	}
	for (int top = 0; top < 255; top++) { // never up to infinity: padding must expand to finite values
		inside += counts[top] - (top >= 16 ? counts[top - 16] : 0);
		if (top >= 15 && inside > most) most = inside, best = top - 15;
	}
	return best << 7;
}

static void pack_bf12(packing *p, int panel, workspace *ws, char *to) {
	const ck_matrix *m = p->m;
	uint32_t base = choose_base(p, ws), count = 0;
	for (int at = 0; at < m->inputs && !p->too_many_patches; at += CHUNK) {
		int n = ck_min(CHUNK, m->inputs - at), rungs = ck_ceil_div(n, 2);
		load_columns(p, ws, p->how.first_column + at, n);
		if (p->how.finite && !finite_columns(p, ws, panel)) return;
		p->k->encode_bf16((char *)ws->plain, ws->columns[0], 2 * rungs);
		int outside = p->k->shrink_bf12(to, (char *)ws->plain, rungs, base, ws->outside);
		to += rungs * ck_rung_bytes(CK_BF12);
		for (int i = 0; i < outside; i++) {
			int index = ws->outside[i], output = index / 2 % CK_PANEL, input = index / (2 * CK_PANEL) * 2 + index % 2;
			if (output >= ws->outputs || input >= n) continue;
			if (count == PANEL_PATCHES) p->too_many_patches = 1;
			else ws->patches[count++] = (ck_patch){at * CK_PANEL + index, ws->plain[index]};
		}
	}
	if (p->too_many_patches) return;
	uint32_t first = atomic_fetch_add(&p->patches, count);
	if (first + count > p->how.patch_capacity) {
		p->too_many_patches = 1;
		return;
	}
	memcpy(m->patches + first, ws->patches, count * sizeof(ck_patch));
	m->bf12[panel] = (ck_bf12_panel){base, first, count};
}

static uint16_t *windows_of(const ck_matrix *m, int panel) { return (uint16_t *)(ck_grids_of(m, panel) + ck_factors_at(m, 0)); }

static void store_grid(packing *p, int panel, int group, const float *scales, const float *zeros) {
	const int format = p->m->format;
	char *to = ck_grids_of(p->m, panel) + group * ck_grid_bytes(format);
	for (int i = 0; i < CK_PANEL; i++) {
		uint32_t bits, zero = (uint32_t)zeros[i];
		memcpy(&bits, &scales[i], sizeof bits);
		if (format == CK_INT8) {
			bits = ((bits + 0x80) & 0xffffff00) | zero;
			memcpy(to + 4 * i, &bits, 4);
		} else if (format == CK_FP8) {
			memcpy(to + 4 * i, &(float){scales[i] * CK_FP8_SHORTFALL}, 4);
		} else if (format == CK_FP4) {
			to[i] = (char)(bits >> 23);
		} else if (format == CK_SHORT4) {
			const int place = ck_place_in_window(windows_of(p->m, panel)[i], scales[i]);
			if (place < 0 && panel * CK_PANEL + i < p->m->outputs) p->unfit_row = panel * CK_PANEL + i;
			to[i] = (char)(place < 0 ? 0 : place);
			to[CK_PANEL + i % 32] = (char)(i < 32 ? zero : to[CK_PANEL + i % 32] | zero << 4);
		} else {
			bits += 0x800;
			uint16_t high = bits >> 16;
			memcpy(to + 2 * i, &high, 2);
			to[2 * CK_PANEL + i] = (char)((bits >> 8 & 0xf0) | zero);
		}
	}
}

static void copy_grid(const packing *p, const workspace *ws, int group, float *scales, float *zeros) {
	size_t groups = ck_ceil_div(p->how.columns, p->how.group);
	for (int i = 0; i < CK_PANEL; i++) {
		scales[i] = i < ws->outputs ? ws->source[i]->scales[ws->source_row[i] * groups + group] : 0;
		zeros[i] = i < ws->outputs && ws->source[i]->zeros ? ws->source[i]->zeros[ws->source_row[i] * groups + group] : 0;
	}
}

static void copy_nested(const packing *p, const workspace *ws, char *grids, int first_group, int first_block) {
	const ck_matrix *m = p->m;
	const size_t groups = ck_ceil_div(p->how.columns, p->how.group), blocks = ck_ceil_div(p->how.columns, m->block), bytes = ck_grid_bytes(m->format);
	for (int term = 0; term <= ck_has_offsets(m->format); term++) {
		for (int g = 0; g < m->groups; g++) {
			float halves[CK_PANEL] = {0};
			for (int i = 0; i < ws->outputs; i++) halves[i] = (term ? ws->source[i]->offsets : ws->source[i]->scales)[ws->source_row[i] * groups + first_group + g];
			p->k->to_f16(grids + g * bytes + term * 2 * CK_PANEL, halves, CK_PANEL);
		}
		for (int i = 0; i < CK_PANEL; i++) {
			const int8_t *from = i >= ws->outputs ? NULL : (term ? ws->source[i]->offset_factors : ws->source[i]->scale_factors) + ws->source_row[i] * blocks + first_block;
			char *to = grids + ck_factors_at(m, 0) + term * CK_PANEL + i;
			for (int b = m->packed_inputs / m->block; b > 0; b--, to += bytes / 2) *to = (char)((from ? *from++ : 0) + CK_FACTOR_ZERO);
		}
	}
}

static void find_windows(const packing *p, const workspace *ws, int panel, int first_group) {
	const size_t groups = ck_ceil_div(p->how.columns, p->how.group);
	for (int i = 0; i < CK_PANEL; i++) {
		uint32_t least = i < ws->outputs ? UINT32_MAX : 0, most = 0;
		for (int g = 0; g < p->m->groups && i < ws->outputs; g++) {
			const uint32_t bits = ck_bits_of(ws->source[i]->scales[ws->source_row[i] * groups + first_group + g]);
			least = bits < least ? bits : least, most = bits > most ? bits : most;
		}
		windows_of(p->m, panel)[i] = ck_window_between(least, most);
	}
}

// A grid is chosen from its whole group, so the columns read may reach past those that are kept.
static void pack_codes(packing *p, int panel, workspace *ws, char *to) {
	const ck_matrix *m = p->m;
	const int group = p->how.group, bits = ck_code_bits(m->format), given = p->sources->type == CK_FROM_CODES;
	const int keep = p->how.first_column - m->lead, keep_end = keep + m->packed_inputs, first_group = keep / group;
	const int start = given ? keep : first_group * group;
	const int end = ck_min(p->how.columns, given ? keep_end : ck_round_up(keep_end, group));
	float scales[CK_PANEL], zeros[CK_PANEL];
	if (ck_is_nested(m->format)) copy_nested(p, ws, ck_grids_of(m, panel), first_group, keep / m->block);
	if (m->format == CK_SHORT4) find_windows(p, ws, panel, first_group);
	for (int g = 0; given && !ck_is_nested(m->format) && g < m->groups; g++) {
		copy_grid(p, ws, first_group + g, scales, zeros);
		store_grid(p, panel, g, scales, zeros);
	}
	for (int at = start; at < keep_end; at += CHUNK) {
		int n = ck_min(CHUNK, end - at);
		load_columns(p, ws, at, n);
		if (!given && !finite_columns(p, ws, panel)) return;
		for (int i = 0; !given && i < n; i += group) {
			float importance[CHUNK];
			for (int j = 0; j < group; j++) importance[j] = p->how.importance && i + j < n ? p->how.importance[at + i + j] : 1;
			p->k->quantize(ws->columns[i], importance, group, (ck_grid_rules){.bits = bits, .symmetric = p->how.symmetric}, scales, zeros);
			store_grid(p, panel, (at + i) / group - first_group, scales, zeros);
		}
		int from = ck_max(at, keep), count = ck_min(at + CHUNK, keep_end) - from;
		char *rungs = to + (size_t)(from - keep) * CK_PANEL * bits / 8;
		if (m->format == CK_FP8) p->k->encode_bytes(rungs, ws->columns[from - at], count * CK_PANEL);
		else p->k->encode_codes(rungs, ws->columns[from - at], count, bits);
	}
}

// The products of the feedback take over the workspace, once the columns are loaded.
static void pack_with_feedback(packing *p, int panel, const ck_thread *self, char *to) {
	const ck_matrix *m = p->m;
	const ck_feedback *f = &p->how.feedback;
	workspace *ws = (workspace *)self->scratch;
	float *columns = f->panels + (size_t)self->index * 2 * f->inputs * CK_PANEL, scales[CK_PANEL], zeros[CK_PANEL];
	for (int at = 0; at < f->inputs; at += CHUNK) {
		load_columns(p, ws, at, ck_min(CHUNK, m->inputs - at));
		if (!finite_columns(p, ws, panel)) return;
		memcpy(columns + at * CK_PANEL, ws->columns, ck_min(CHUNK, f->inputs - at) * sizeof ws->columns[0]);
	}
	uint16_t *windows = m->format == CK_SHORT4 ? windows_of(m, panel) : NULL;
	for (int i = 0; windows && i < CK_PANEL; i++) windows[i] = ck_window_for(columns + i, CK_PANEL, f->inputs, p->how.group);
	const ck_grid_rules rules = {.bits = ck_code_bits(m->format), .symmetric = p->how.symmetric, .thorough = 1, .windows = windows};
	for (int first = 0; first < f->inputs; first += p->how.group) {
		ck_quantize_with_feedback(p->k, &p->how, rules, first, columns, scales, zeros, self->scratch);
		store_grid(p, panel, f->order[first] / p->how.group, scales, zeros);
	}
	p->k->encode_codes(to, columns, m->packed_inputs, rules.bits);
}

static void panel_task(const void *job, int panel, const ck_thread *self) {
	char *scratch = self->scratch;
	packing *p = (packing *)job;
	workspace *ws = (workspace *)scratch;
	char *to = p->m->rungs + panel * p->m->panel_bytes;
	find_sources(p, panel, ws);
	if (p->m->format == CK_BF12) pack_bf12(p, panel, ws, to);
	else if (p->how.feedback.inputs) pack_with_feedback(p, panel, self, to);
	else if (p->m->grids) pack_codes(p, panel, ws, to);
	else pack_floats(p, panel, ws, to);
}

ck_packed ck_pack(ck_pool *pool, const ck_kernels *k, const ck_matrix *m, const ck_source *sources, ck_packing how) {
	packing p = {k, m, sources, how, -1, -1, 0, 0};
	ck_pool_run(pool, panel_task, &p, ck_ceil_div(m->outputs, CK_PANEL));
	return (ck_packed){p.bad_row, p.unfit_row, p.too_many_patches, p.patches};
}
