// Products on Arm's matrix instructions, which multiply two rows by two outputs over two rungs. The weights are
// paired for that once for all rows: a paired rung has, for each output, its word of one rung and of the next.
// bfmmla is two bfdot in a row, and integer sums are exact, so the bits are those of the tiles for few rows.
#include "tile.h"

#include "codes.h"

enum { LEAST_PAIRED_ROWS = 8, RUNG = 4 * CK_PANEL, STRIP_PAIRS = CK_STRIP / 2 };

typedef uint64_t vlong __attribute__((vector_size(16)));

// For two rows and two outputs: both sums of the first row, and then both of the second.
typedef vu paired_sums[CK_MAX_TILE_ROWS / 2][STRIP_PAIRS];

// These turn two rows of four outputs into two pairs of outputs, and back.
INLINE vu first_halves(vu a, vu b) { return (vu)(vlong){((vlong)a)[0], ((vlong)b)[0]}; }
INLINE vu second_halves(vu a, vu b) { return (vu)(vlong){((vlong)a)[1], ((vlong)b)[1]}; }

INLINE vu row_of(paired_sums sums, int r, int v) { return (r % 2 ? second_halves : first_halves)(sums[r / 2][2 * v], sums[r / 2][2 * v + 1]); }

// A last row without a second stands in for it.
INLINE int second_row(int pair, int rows) { return ck_min(2 * pair + 1, rows - 1); }

INLINE void store_paired(char *to, vu a, vu b) {
	store_u(to, (vu){a[0], b[0], a[1], b[1]});
	store_u(to + VECTOR_BYTES, (vu){a[2], b[2], a[3], b[3]});
}

// Codes of any format become centred bytes. A last rung of BF16 without a second gets zeros, as the rows have there.
INLINE void pair_rungs(ck_tile *t, char *to, int format) {
	const int nibbles = ck_code_bits(format) == 4, rungs = t->rungs, pairs = nibbles ? rungs : ck_ceil_div(rungs, 2);
	const uint32_t centre = format == CK_BF16 ? 0 : 0x80808080;
	const char *w = t->w;
	if (nibbles) expand_grids(t, to + 2 * pairs * RUNG, format);
	t->w = to, t->w_stride = 2 * RUNG, t->rungs = pairs;
	for (int pair = 0; pair < pairs; pair++, w += nibbles ? RUNG : 2 * RUNG, to += 2 * RUNG) {
		const int whole = format != CK_BF16 || 2 * pair + 1 < rungs;
		UNROLLED for (int at = 0; at < RUNG; at += VECTOR_BYTES) {
			const vu first = nibbles ? load_codes(w + at, format, 0) : load_u(w + at);
			const vu second = nibbles ? load_codes(w + at, format, 1) : whole ? load_u(w + RUNG + at) : (vu){0};
			store_paired(to + 2 * at, first ^ centre, second ^ centre);
		}
	}
}

// Adds the paired rungs from w on, whose inputs lie between x and end.
INLINE const char *add_pairs(paired_sums sums, const ck_tile *t, const char *w, const char *x, const char *end, const char *ahead, int format, int rows) {
	const size_t x_stride = t->x_stride, ahead_stride = t->ahead_stride;
	const int pairs = ck_ceil_div(rows, 2);
	_Pragma("GCC unroll 1") do {
		ahead = fetch_ahead(ahead, ahead_stride, STRIP_PAIRS * VECTOR_BYTES, 0);
		vu inputs[CK_MAX_TILE_ROWS / 2];
		UNROLLED for (int p = 0; p < pairs; p++) inputs[p] = (vu)(vlong){(uint64_t)load_half(x + 2 * p * x_stride), (uint64_t)load_half(x + second_row(p, rows) * x_stride)};
		UNROLLED for (int o = 0; o < STRIP_PAIRS; o++) {
			const vu weights = load_u(w + o * VECTOR_BYTES);
			UNROLLED for (int p = 0; p < pairs; p++) {
				sums[p][o] = format == CK_BF16 ? bfmmla(sums[p][o], inputs[p], weights) : smmla(sums[p][o], inputs[p], weights);
			}
		}
		w += 2 * RUNG, x += 8;
	} while (x < end);
	return ahead;
}

INLINE void bf16_mmla_tile(const ck_tile *t, int format, int rows, int vectors) {
	paired_sums sums;
	UNROLLED for (int p = 0; p < ck_ceil_div(rows, 2); p++) {
		UNROLLED for (int v = 0; v < vectors; v++) {
			const vu a = load_u(t->init + 2 * p * t->init_stride + v * LANES), b = load_u(t->init + second_row(p, rows) * t->init_stride + v * LANES);
			sums[p][2 * v] = first_halves(a, b), sums[p][2 * v + 1] = second_halves(a, b);
		}
	}
	add_pairs(sums, t, t->w, t->x, t->x + 8 * t->rungs, t->ahead, format, rows);
	float *y = t->y;
	const size_t y_stride = t->y_stride;
	UNROLLED for (int r = 0; r < rows; r++) {
		UNROLLED for (int v = 0; v < vectors; v++) store_u(y + r * y_stride + v * LANES, row_of(sums, r, v));
	}
}

INLINE void int_mmla_tile(const ck_tile *t, int format, int rows, int vectors) {
	const size_t x_stride = t->x_stride, lane = t->lane;
	const int block = t->block;
	const char *w = t->w, *header = t->x + t->headers_at, *ahead = t->ahead, *end = t->x + 8 * t->rungs;
	float_sums totals;
	load_sums(totals, t, rows, vectors);
	int b = t->first_block;
	for (const char *x = t->x; x < end; b++, x += block, w += block / 4 * RUNG, header += sizeof(ck_block_header)) {
		const char *grid = grid_of(t, b, format);
		paired_sums sums;
		__asm__("" : : "r"(totals) : "memory"); // the integer sums take the registers
		UNROLLED for (int p = 0; p < ck_ceil_div(rows, 2); p++) {
			UNROLLED for (int o = 0; o < STRIP_PAIRS; o++) sums[p][o] = (vu){0};
		}
		ahead = add_pairs(sums, t, w, x, x + block, ahead, format, rows);
		UNROLLED for (int v = 0; v < vectors; v++) {
			__asm__("" : : "r"(totals) : "memory");
			const vi zeros = load_zeros(grid, format, lane + v * LANES) - DOT8_OFFSET;
			const vf scales = load_scales(t, grid, format, lane + v * LANES);
			UNROLLED for (int r = 0; r < rows; r++) {
				const char *row = header + r * x_stride;
				const vi exact = (vi)row_of(sums, r, v) + multiply_low_halves(zeros, broadcast(row + offsetof(ck_block_header, minus_sum)));
				totals[r][v] = add_block(totals[r][v], exact, scales, (vf)broadcast(row));
			}
		}
	}
	store_sums(t, totals, rows, vectors);
}

TILES(bf16_mmla_tiles, bf16_mmla_tile, CK_BF16, CK_INPUT_BF16, STRIP_VECTORS, CK_MAX_TILE_ROWS)
TILES(int_mmla_tiles, int_mmla_tile, CK_INT8, CK_INPUT_INT8, STRIP_VECTORS, CK_MAX_TILE_ROWS)
PEAK(bf16_mmla_peak, vu, bfmmla, 8)
PEAK(int_mmla_peak, vu, smmla, 16)

static void pair_bf16(ck_tile *t, char *to) { pair_rungs(t, to, CK_BF16); }
static void pair_int8(ck_tile *t, char *to) { pair_rungs(t, to, CK_INT8); }
static void pair_int4(ck_tile *t, char *to) { pair_rungs(t, to, CK_INT4); }
static void pair_short4(ck_tile *t, char *to) { pair_rungs(t, to, CK_SHORT4); }
static void pair_fp4(ck_tile *t, char *to) { pair_rungs(t, to, CK_FP4); }

static void fill_mmla_tiles(ck_kernels *k) {
	k->bulk[CK_BF16] = (ck_bulk){LEAST_PAIRED_ROWS, pair_bf16, bf16_mmla_tiles};
	k->bulk[CK_INT8] = (ck_bulk){LEAST_PAIRED_ROWS, pair_int8, int_mmla_tiles};
	k->bulk[CK_INT4] = (ck_bulk){LEAST_PAIRED_ROWS, pair_int4, int_mmla_tiles};
	k->bulk[CK_SHORT4] = (ck_bulk){LEAST_PAIRED_ROWS, pair_short4, int_mmla_tiles};
	k->bulk[CK_FP4] = (ck_bulk){LEAST_PAIRED_ROWS, pair_fp4, int_mmla_tiles};
	k->peak[CK_INPUT_BF16] = bf16_mmla_peak;
	k->peak[CK_INPUT_INT8] = int_mmla_peak;
}
