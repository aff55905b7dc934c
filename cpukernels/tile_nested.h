// The tile of the formats with nested scales. A weight is scale·code − offset, so a block adds
// scale·x_scale·Σ code·x − offset·x_scale·Σ x. Blocks are so short that all codes of one fit the registers for a vector or
// two of outputs. They are therefore decoded once, and the rows go by.
#include "tile.h"

#include "code_bits.h"

#ifndef FIRST_DOT4
INLINE vi first_dot4(vu codes, vu x) { return dot4((vi){0}, codes, x); }
#endif

enum { MOST_QUADS = 8, MOST_HELD = 2, MOST_AT_ONCE = 4, BLOCKS_AHEAD = 8 };

// One block of a few vectors of outputs.
typedef struct {
	vu codes[MOST_HELD][MOST_QUADS];
	vf scales[MOST_HELD], offsets[MOST_HELD];
	int paired;
} held_block;

INLINE vu load_quad(const char *w, int format, int lane, int quad) {
	static const uint8_t levels[64] = {CK_TABLE4_LEVELS, CK_TABLE4_LEVELS, CK_TABLE4_LEVELS, CK_TABLE4_LEVELS};
	const int bits = ck_code_bits(format), quads = ck_rung_inputs(format) / 4;
	vu codes = {0};
	UNROLLED for (int i = 0; i < CK_CODE_PIECES; i++) {
		const ck_code_piece p = ck_piece_of(bits, quad % quads, i);
		if (p.mask) codes |= load_u(w + quad / quads * ck_rung_bytes(format) + ck_word_offset(bits, lane, p.word)) >> p.shift & p.mask * 0x01010101u;
	}
	return format == CK_TABLE4 ? look_up(load_u(levels), codes) : codes;
}

// A half times a byte is exact in a float.
INLINE vf load_nested(const char *grid, const char *factors, int lane) {
	return f16_to_float(load_half(grid + 2 * lane)) * to_float((vi)load_bytes((const uint8_t *)factors + lane) - CK_FACTOR_ZERO);
}

// The zero point of a format without offsets, less what its product has taken off.
INLINE int zero_left(int format) { return format == CK_TABLE4 ? CK_TABLE4_ZERO - DOT8_OFFSET : CK_NESTED6_ZERO; }

// The quads whose dot4 fits 16 bits: twice their number, times 127 and the largest code, is below 2^15.
INLINE int quads_of_run(int format) { return !NARROW_DOT4 || format == CK_NESTED4 ? MOST_QUADS : format == CK_NESTED5 ? 4 : 2; }

typedef vi held_sums[MOST_AT_ONCE][MOST_HELD];

#ifdef PAIRED_QUADS
INLINE int pairs_quads(int format, int quads, int alone) { return format == CK_NESTED4 && quads == MOST_QUADS && !alone; }

INLINE void pair_held(held_block *h) {
	UNROLLED for (int quad = 0; quad < MOST_QUADS; quad += 2) pair_quads(h->codes[0] + quad);
}

INLINE void multiply_paired(held_sums sums, const held_block *h, const char *x, size_t x_stride, int rows) {
	vi halves[MOST_AT_ONCE][2];
	UNROLLED for (int quad = 0; quad < MOST_QUADS; quad += 2) {
		UNROLLED for (int r = 0; r < rows; r++) {
			const vu input = load_two_quads(x + r * x_stride + 4 * quad);
			UNROLLED for (int i = 0; i < 2; i++) halves[r][i] = quad ? dot4(halves[r][i], h->codes[0][quad + i], input) : first_dot4(h->codes[0][i], input);
		}
	}
	UNROLLED for (int r = 0; r < rows; r++) sums[r][0] = widen_dot4(unpair_dot4(halves[r][0], halves[r][1]));
}
#else
#define pairs_quads(format, quads, alone) 0
#define pair_held(h) (void)0
#define multiply_paired(sums, h, x, x_stride, rows) (void)0
#endif

INLINE void multiply_held(held_sums sums, const held_block *h, const char *x, size_t x_stride, int format, int quads, int rows, int vectors) {
	held_sums run = {{{0}}};
	UNROLLED for (int quad = 0; quad < quads; quad++) {
		const int starts = quad % quads_of_run(format) == 0, ends = quad + 1 == quads || (quad + 1) % quads_of_run(format) == 0;
		UNROLLED for (int r = 0; r < rows; r++) {
			const vu input = load_input(x + r * x_stride + 4 * quad);
			UNROLLED for (int v = 0; v < vectors; v++) {
				const vu codes = h->codes[v][quad];
				if (format == CK_TABLE4) sums[r][v] = dot8(sums[r][v], codes, input);
				else run[r][v] = starts ? first_dot4(codes, input) : dot4(run[r][v], codes, input);
				if (format == CK_TABLE4) IN_REGISTER(sums[r][v]);
				else IN_REGISTER(run[r][v]);
				if (format != CK_TABLE4 && ends) sums[r][v] += widen_dot4(run[r][v]);
			}
		}
	}
}

INLINE void add_held(float *totals, const held_block *h, const char *x, const char *header, size_t x_stride, int format, int quads, int rows,
                     int vectors) {
	held_sums sums = {{{0}}};
	if (h->paired) multiply_paired(sums, h, x, x_stride, rows);
	else multiply_held(sums, h, x, x_stride, format, quads, rows, vectors);
	UNROLLED for (int r = 0; r < rows; r++, header += x_stride, totals += CK_PANEL) {
		const vf x_scale = (vf)broadcast(header), minus_total = (vf)broadcast(header + offsetof(ck_block_header, minus_total));
		UNROLLED for (int v = 0; v < vectors; v++) {
			vf total = load(totals + v * LANES);
			if (ck_has_offsets(format) || zero_left(format)) total = mul_add(h->offsets[v], minus_total, total);
			store(totals + v * LANES, mul_add(to_float(sums[r][v]), h->scales[v] * x_scale, total));
		}
	}
}

INLINE void fetch_strip(const char *w, int format, int block_bytes) {
	UNROLLED for (int rung = 0; rung < block_bytes; rung += ck_rung_bytes(format)) {
		UNROLLED for (int word = 0; word < ck_rung_words(ck_code_bits(format)); word++) __builtin_prefetch(w + rung + word * CK_LINE);
	}
}

// The hardware does not follow so many rows. `input` is the place of the block in hand.
INLINE void fetch_rows(const char *x, const char *header, size_t x_stride, int rows, unsigned input, int block) {
	for (int r = 0; input % CK_LINE == 0 && r < rows; r++) __builtin_prefetch(x + r * x_stride + CK_LINE);
	for (int r = 0; input / block % (CK_LINE / sizeof(ck_block_header)) == 1 && r < rows; r++) __builtin_prefetch(header + r * x_stride + CK_LINE);
}

INLINE void nested_tile(const ck_tile *t, int format, int block, int alone, int width) {
	const int held_quads = format == CK_NESTED5 || format == CK_TABLE4 ? MOST_QUADS : HELD_QUADS; // their decoding takes registers
	const int quads = block / 4, vectors = alone ? 1 : ck_min(MOST_HELD, held_quads / quads), rows = alone ? 1 : t->rows;
	const int at_once = alone ? 1 : (NARROW_DOT4 || LANES == 4 ? 2 : MOST_AT_ONCE) / vectors;
	const int block_bytes = block / ck_rung_inputs(format) * ck_rung_bytes(format), factor_bytes = ck_grid_bytes(format) / 2;
	const int end = t->first_block + t->rungs * ck_rung_inputs(format) / block, past_caches = fetches_past_caches(t, alone);
	const size_t x_stride = t->x_stride;
	const char *w = t->w, *x = t->x, *header = x + t->headers_at, *ahead = t->ahead, *factors = t->factors + t->lane;

	_Alignas(CK_LINE) float totals[CK_MAX_UNIT_ROWS * CK_PANEL];
	for (int r = 0; r < rows; r++) memcpy(totals + r * CK_PANEL, t->init + r * t->init_stride, width * sizeof(float));
	for (int b = t->first_block; b < end; b++, w += block_bytes, x += block, header += sizeof(ck_block_header), factors += factor_bytes) {
		const char *grid = t->grid + (size_t)(b >> t->group_shift) * 2 * factor_bytes + 2 * t->lane;
		UNROLLED for (int i = 0; i < factor_bytes; i += CK_LINE) __builtin_prefetch(factors + BLOCKS_AHEAD * factor_bytes + i);
		__builtin_prefetch(grid + 4 * factor_bytes + b * CK_LINE % (2u * factor_bytes));
		if (width == CK_PANEL) ahead = fetch_ahead(ahead, t->ahead_stride, block_bytes, past_caches);
		else fetch_strip(w + 2 * BLOCKS_AHEAD * block_bytes, format, block_bytes);
		if (!alone) fetch_rows(x, header, x_stride, rows, b * block, block);
		_Pragma("GCC unroll 1") for (int lane = 0; lane < width; lane += vectors * LANES) {
			held_block h;
			UNROLLED for (int v = 0; v < vectors; v++) {
				const int at = lane + v * LANES;
				UNROLLED for (int quad = 0; quad < quads; quad++) h.codes[v][quad] = load_quad(w, format, at, quad);
				h.scales[v] = load_nested(grid, factors, at);
				h.offsets[v] = ck_has_offsets(format) ? load_nested(grid + 2 * CK_PANEL, factors + CK_PANEL, at) : h.scales[v] * (float)zero_left(format);
			}
			if ((h.paired = pairs_quads(format, quads, alone))) pair_held(&h);
			int r = 0;
			_Pragma("GCC unroll 1") for (; r + at_once <= rows; r += at_once) {
				add_held(totals + r * CK_PANEL + lane, &h, x + r * x_stride, header + r * x_stride, x_stride, format, quads, at_once, vectors);
			}
			_Pragma("GCC unroll 1") for (; at_once > 1 && r < rows; r++) {
				add_held(totals + r * CK_PANEL + lane, &h, x + r * x_stride, header + r * x_stride, x_stride, format, quads, 1, vectors);
			}
		}
	}
	for (int r = 0; r < rows; r++) memcpy(t->y + r * t->y_stride, totals + r * CK_PANEL, width * sizeof(float));
}

// Only NESTED4 comes with both sizes of block.
INLINE void any_nested_tile(const ck_tile *t, int format, int alone, int width) {
	if (format == CK_NESTED6 || (format == CK_NESTED4 && t->block == 16)) nested_tile(t, format, 16, alone, width);
	else nested_tile(t, format, 32, alone, width);
}

#define NESTED_TILES(name, format) \
	static void name##_strip_tiles_1(const ck_tile *t) { any_nested_tile(t, format, 1, CK_STRIP); } \
	static void name##_tiles_1(const ck_tile *t) { any_nested_tile(t, format, 1, CK_PANEL); } \
	static void name##_tiles_0(const ck_tile *t) { any_nested_tile(t, format, 0, CK_PANEL); } \
	static void fill_##name(ck_kernels *k) { \
		k->tiles[format] = (ck_tiles){CK_INPUT_INT8, CK_MAX_UNIT_ROWS, AT_EVERY_HEIGHT(name##_tiles_0), AT_EVERY_HEIGHT(CK_PANEL)}; \
		k->tiles[format].run[1] = name##_tiles_1; \
		k->strips[format] = name##_strip_tiles_1; \
		k->row_costs[format] = format == CK_NESTED4 || format == CK_NESTED5 ? 9 : 12; \
	}

NESTED_TILES(nested4, CK_NESTED4)
NESTED_TILES(nested5, CK_NESTED5)
NESTED_TILES(nested6, CK_NESTED6)
NESTED_TILES(table4, CK_TABLE4)

static void fill_nested_tiles(ck_kernels *k) {
	fill_nested4(k);
	fill_nested5(k);
	fill_nested6(k);
	fill_table4(k);
}
