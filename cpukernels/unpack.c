// Reads single rows back out of a packed matrix, so that an embedding can share a head's memory.
#include <string.h>

#include "code_bits.h"
#include "ops.h"

static float from_bits(uint32_t bits) {
	float value;
	memcpy(&value, &bits, sizeof value);
	return value;
}

static uint32_t word_at(const char *words, size_t index) {
	uint16_t word;
	memcpy(&word, words + 2 * index, sizeof word);
	return word;
}

static const char *panel_of(const ck_matrix *m, int row) { return m->rungs + row / CK_PANEL * m->panel_bytes; }

static inline __attribute__((always_inline)) int code_of(const ck_matrix *m, int format, int row, int input) {
	if (format == CK_FP8) return (uint8_t)panel_of(m, row)[(size_t)input * CK_PANEL + row % CK_PANEL];
	const int bits = ck_code_bits(format), per_rung = ck_rung_inputs(format);
	const uint8_t *rung = (const uint8_t *)panel_of(m, row) + (size_t)input / per_rung * ck_rung_bytes(format) + input % 4;
	int code = 0;
	for (int i = 0; i < CK_CODE_PIECES; i++) {
		const ck_code_piece p = ck_piece_of(bits, input % per_rung / 4, i);
		code |= rung[ck_word_offset(bits, row % CK_PANEL, p.word)] >> p.shift & p.mask;
	}
	return code;
}

// A constant format spares the common ones their divisions.
static int code_at(const ck_matrix *m, int row, int input) {
	switch (m->format) {
	case CK_INT8: return code_of(m, CK_INT8, row, input);
	case CK_INT4:
	case CK_SHORT4: return code_of(m, CK_INT4, row, input);
	case CK_NESTED6: return code_of(m, CK_NESTED6, row, input);
	default: return code_of(m, m->format, row, input);
	}
}

// Returns a block's scale, or for term 1 its offset.
static float nested_at(const ck_kernels *k, const ck_matrix *m, int row, int block, int term) {
	const char *grids = ck_grids_of(m, row / CK_PANEL);
	const int place = term * CK_PANEL + row % CK_PANEL;
	float half;
	k->from_f16(&half, grids + (size_t)((m->first_block + block) >> m->group_shift) * ck_grid_bytes(m->format) + 2 * place, 1);
	return half * ((uint8_t)grids[ck_factors_at(m, block) + place] - CK_FACTOR_ZERO);
}

static void grid_at(const ck_matrix *m, int row, int group, float *scale, uint8_t *zero) {
	const char *grid = ck_grids_of(m, row / CK_PANEL) + (size_t)group * ck_grid_bytes(m->format);
	int lane = row % CK_PANEL;
	if (m->format == CK_INT8) {
		uint32_t bits;
		memcpy(&bits, grid + 4 * lane, sizeof bits);
		*scale = from_bits(bits & 0xffffff00);
		*zero = bits & 0xff;
	} else if (m->format == CK_FP8) {
		memcpy(scale, grid + 4 * lane, sizeof *scale);
		*zero = 0;
	} else if (m->format == CK_FP4) {
		*scale = from_bits((uint32_t)(uint8_t)grid[lane] << 23);
		*zero = 0;
	} else if (m->format == CK_SHORT4) {
		const uint32_t window = word_at(ck_grids_of(m, row / CK_PANEL) + ck_factors_at(m, 0), lane);
		*scale = from_bits(((window >> 2) + ((uint8_t)grid[lane] << (window & 3))) << CK_WINDOW_SHIFT);
		*zero = grid[CK_PANEL + lane % 32] >> lane / 32 * 4 & 15;
	} else {
		uint8_t more = grid[2 * CK_PANEL + lane];
		*scale = from_bits(word_at(grid, lane) << 16 | (more & 0xf0) << 8);
		*zero = more & 15;
	}
}

void ck_unpack_codes(const ck_matrix *m, int row, uint8_t *codes, float *scales, uint8_t *zeros) {
	for (int i = 0; i < m->inputs; i++) codes[i] = code_at(m, row, m->lead + i);
	for (int g = 0; g < m->groups; g++) grid_at(m, row, g, scales + g, zeros + g);
}

// Returns what a grid's scale multiplies.
static float level_of(int format, int code, int zero) {
	static const float e2m1[8] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
	static const uint8_t table4[16] = {CK_TABLE4_LEVELS};
	if (format == CK_TABLE4) return table4[code] - CK_TABLE4_ZERO;
	if (format == CK_FP4) return code & 8 ? -e2m1[code & 7] : e2m1[code];
	if (format == CK_FP8) return from_bits((uint32_t)(code & 0x80) << 24 | (code & 0x7f) << 20) * (0x1p120f / CK_FP8_SHORTFALL);
	return code - zero;
}

static void dequantize_row(const ck_kernels *k, const ck_matrix *m, int row, float *y) {
	for (int first = 0; first < m->packed_inputs; first += m->block) {
		float scale, offset = ck_has_offsets(m->format) ? nested_at(k, m, row, first / m->block, 1) : 0;
		uint8_t zero = m->format == CK_NESTED6 ? CK_NESTED6_ZERO : 0;
		if (ck_is_nested(m->format)) scale = nested_at(k, m, row, first / m->block, 0);
		else grid_at(m, row, (m->first_block + first / m->block) >> m->group_shift, &scale, &zero);
		for (int i = first; i < first + m->block; i++) {
			int input = m->order ? m->order[i] : i - m->lead;
			if (input >= 0 && input < m->inputs) y[input] = scale * level_of(m->format, code_at(m, row, i), zero) - offset;
		}
	}
}

static void expand_row(const ck_kernels *k, const ck_matrix *m, int row, float *y, char *scratch) {
	enum { RUNGS = 64 };
	ck_tile t = {.expanded = scratch, .keeps_expanded = 1, .ahead_stride = CK_LINE};
	for (int i = 0; i < m->inputs; i++) {
		if (i % (2 * RUNGS) == 0) {
			ck_bf12_block(&t, m, row / CK_PANEL, i / 2, ck_min(RUNGS, (m->packed_inputs - i) / 2));
			k->tiles[CK_BF12].run[0](&t);
		}
		y[i] = from_bits(word_at(scratch, (i / 2 % RUNGS * CK_PANEL + row % CK_PANEL) * 2 + i % 2) << 16);
	}
}

void ck_lookup_row(const void *job, const ck_piece *at) {
	const ck_lookup_job *j = job;
	const ck_matrix *m = &j->m;
	float *y = ck_at(j->y, at);
	int row = at->self->step->keys[j->key][at->row] - j->first_id, lane = row % CK_PANEL;
	if (row < 0 || row >= m->outputs) {
		memset(y, 0, m->inputs * sizeof(float));
		return;
	}
	const char *panel = panel_of(m, row);
	switch (m->format) {
	case CK_F32: ck_to_floats(j->k, y, panel + 4 * lane, CK_FROM_F32, 4 * CK_PANEL, m->inputs); break;
	case CK_F16: ck_to_floats(j->k, y, panel + 2 * lane, CK_FROM_F16, 2 * CK_PANEL, m->inputs); break;
	case CK_BF16:
		for (int i = 0; i < m->inputs; i++) y[i] = from_bits(word_at(panel, ((size_t)i / 2 * CK_PANEL + lane) * 2 + i % 2) << 16);
		break;
	case CK_BF12: expand_row(j->k, m, row, y, at->self->scratch); break;
	default: dequantize_row(j->k, m, row, y);
	}
}
