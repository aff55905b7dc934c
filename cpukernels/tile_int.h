// The register tile of the integer formats. A weight is scale·(code − zero) and an activation is
// its block's scale times a signed byte, so a block adds scale·scale·(Σ code·x − zero·Σ x). The
// bracket is exact, and the same on every instruction set.
#include "tile.h"

#include "codes.h"

// From so many rows on, it pays to give each 4-bit code a byte.
#define WIDENING_ROWS 32

// The table of FP4's levels takes a register.
#define FP4_ROWS (INT_ROWS > 4 ? INT_ROWS - 1 : INT_ROWS)

// The inputs whose dot4 fits 16 bits: 32 / 2 · 15 · 127 and 16 / 2 · 24 · 127 are below 2^15.
INLINE int run_of(int format) { return format == CK_FP4 ? 16 : 32; }

INLINE void add_inputs(int_sums sums, const char *w, const char *x, size_t x_stride, int format, int origin, int nibble, int rows,
                       int vectors) {
	vu codes[MAX_VECTORS];
	UNROLLED for (int v = 0; v < vectors; v++) {
		codes[v] = load_codes(w + v * VECTOR_BYTES, format, nibble);
		if (rows > 1) IN_REGISTER(codes[v]);
	}
	UNROLLED for (int r = 0; r < rows; r++) {
		vu input = load_input(x + r * x_stride);
		UNROLLED for (int v = 0; v < vectors; v++) {
			sums[r][v] = origin != CK_INT8 ? dot4(sums[r][v], codes[v], input) : dot8(sums[r][v], codes[v], input);
			IN_REGISTER(sums[r][v]);
		}
	}
}

// The codes lie as `format` has them, and are as small as those of `origin`.
INLINE void codes_tile(const ck_tile *t, int format, int origin, int rows, int vectors) {
	const int rung_inputs = ck_rung_inputs(format), narrow = NARROW_DOT4 && origin != CK_INT8;
	const size_t x_stride = t->x_stride, ahead_stride = t->ahead_stride;
	const char *w = t->w, *x = t->x, *header = x + t->headers_at, *ahead = t->ahead;
	const size_t lane = t->lane;
	const int past_caches = fetches_past_caches(t, rows), block = t->block, end = t->first_block + blocks_of(t, format);

	// The integer sums take the registers, so the float ones live in memory.
	float_sums totals;
	load_sums(totals, t, rows, vectors);
	for (int b = t->first_block; b < end; b++, header += sizeof(ck_block_header)) {
		const char *grid = grid_of(t, b, format);
		if (rows > 1) __asm__("" : : "r"(totals) : "memory");

		int_sums sums;
		UNROLLED for (int v = 0; v < vectors; v++) {
			vi zeros = load_zeros(grid, format, lane + v * LANES) - (origin == CK_INT8 ? DOT8_OFFSET : 0);
			UNROLLED for (int r = 0; r < rows; r++) {
				sums[r][v] = multiply_low_halves(zeros, broadcast(header + r * x_stride + offsetof(ck_block_header, minus_sum)));
			}
		}
		const char *block_end = x + block;
		do {
			int_sums run;
			UNROLLED for (int r = 0; r < rows; r++) {
				UNROLLED for (int v = 0; v < vectors; v++) run[r][v] = narrow ? (vi){0} : sums[r][v];
			}
			const char *run_end = narrow ? x + run_of(origin) : block_end;
			_Pragma("GCC unroll 1") do {
				ahead = fetch_ahead(ahead, ahead_stride, vectors * VECTOR_BYTES, past_caches);
				add_inputs(run, w, x, x_stride, format, origin, 0, rows, vectors);
				if (format != CK_INT8) {
					if (rows > 2) __asm__("" : "+r"(w)); // load again rather than hold the rung in registers
					add_inputs(run, w, x + 4, x_stride, format, origin, 1, rows, vectors);
				}
				w += 4 * CK_PANEL;
				x += rung_inputs;
				__asm__("" : "+r"(x)); // or gcc works the pointers out again from the trip count
			} while (x < run_end);
			UNROLLED for (int r = 0; r < rows; r++) {
				UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = narrow ? sums[r][v] + widen_dot4(run[r][v]) : run[r][v];
			}
		} while (narrow && x < block_end);

		if (rows > 1) __asm__("" : : "r"(totals) : "memory");
		vf scales[MAX_VECTORS];
		UNROLLED for (int v = 0; v < vectors; v++) scales[v] = load_scales(t, grid, format, lane + v * LANES);
		UNROLLED for (int r = 0; r < rows; r++) {
			vf x_scale = (vf)broadcast(header + r * x_stride);
			UNROLLED for (int v = 0; v < vectors; v++) totals[r][v] = add_block(totals[r][v], sums[r][v], scales[v], x_scale);
		}
	}
	store_sums(t, totals, rows, vectors);
}

INLINE void int_tile(const ck_tile *t, int format, int rows, int vectors) { codes_tile(t, format, format, rows, vectors); }

// Where bytes multiply more slowly than nibbles, widened nibbles have tiles of their own.
#if NARROW_DOT4
INLINE void widened_tile(const ck_tile *t, int origin, int rows, int vectors) { codes_tile(t, CK_INT8, origin, rows, vectors); }
TILES(widened_int4_tiles, widened_tile, CK_INT4, CK_INPUT_INT8, INT_VECTORS, CK_MAX_TILE_ROWS)
TILES(widened_fp4_tiles, widened_tile, CK_FP4, CK_INPUT_INT8, INT_VECTORS, CK_MAX_TILE_ROWS)
#else
#define widened_int4_tiles int8_tiles
#define widened_fp4_tiles int8_tiles
#endif

TILES(int8_tiles, int_tile, CK_INT8, CK_INPUT_INT8, INT_VECTORS, INT_ROWS)
TILES(int4_tiles, int_tile, CK_INT4, CK_INPUT_INT8, INT_VECTORS, INT_ROWS)
TILES(short4_tiles, int_tile, CK_SHORT4, CK_INPUT_INT8, INT_VECTORS, INT_ROWS)
TILES(fp4_tiles, int_tile, CK_FP4, CK_INPUT_INT8, INT_VECTORS, FP4_ROWS)
STRIP_TILE(fp4_strip_tiles, int_tile, CK_FP4)
STRIP_TILE(int8_strip_tiles, int_tile, CK_INT8)
STRIP_TILE(int4_strip_tiles, int_tile, CK_INT4)
STRIP_TILE(short4_strip_tiles, int_tile, CK_SHORT4)
PEAK(int8_peak, vi, dot4, 8)

static void widen_int4(ck_tile *t, char *to) { widen(t, to, CK_INT4); }
static void widen_short4(ck_tile *t, char *to) { widen(t, to, CK_SHORT4); }
static void widen_fp4(ck_tile *t, char *to) { widen(t, to, CK_FP4); }

static void fill_int_tiles(ck_kernels *k) {
	k->bulk[CK_INT4] = (ck_bulk){WIDENING_ROWS, widen_int4, widened_int4_tiles};
	k->bulk[CK_SHORT4] = (ck_bulk){WIDENING_ROWS, widen_short4, widened_int4_tiles};
	k->bulk[CK_FP4] = (ck_bulk){WIDENING_ROWS, widen_fp4, widened_fp4_tiles};
	k->tiles[CK_INT8] = int8_tiles;
	k->tiles[CK_INT4] = int4_tiles;
	k->tiles[CK_SHORT4] = short4_tiles;
	k->tiles[CK_FP4] = fp4_tiles;
	k->strips[CK_FP4] = fp4_strip_tiles_1;
	k->strips[CK_INT8] = int8_strip_tiles_1;
	k->strips[CK_INT4] = int4_strip_tiles_1;
	k->strips[CK_SHORT4] = short4_strip_tiles_1;
	k->row_costs[CK_INT4] = k->row_costs[CK_SHORT4] = k->row_costs[CK_FP4] = 8;
	k->row_costs[CK_INT8] = NARROW_DOT4 ? 11 : 7;
	k->peak[CK_INPUT_INT8] = int8_peak;
}
