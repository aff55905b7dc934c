// Products on Intel's matrix unit. A register has up to 16 rows of 64 bytes, so 16 rungs of 16 outputs are an
// operand as they lie. A tile multiplies two registers of activations by two of weights into four of sums:
//
//                  weights 6   weights 7
//   activations 4   sums 0      sums 1      the first 16 rows
//   activations 5   sums 2      sums 3      any more
//
// The unit adds bf16 products in an order of its own, so it takes every row count, and always cuts the inputs at
// the same places. Integer sums are exact, so a few rows are left to the vector tiles.
#include "tile.h"

#include "codes.h"

enum { UNIT_ROWS = 16, UNIT_WIDTH = 2 * CK_STRIP, LEAST_INTEGER_ROWS = 5, INPUT_TERMS = 3 };

// gcc 12 does not know which memory the unit's loads and stores touch.
#define FENCE(memory) __asm__ volatile("" : : "r"(memory) : "memory")

typedef struct {
	_Alignas(CK_LINE) uint8_t palette;
	uint8_t first_row, reserved[14];
	uint16_t bytes[16];
	uint8_t rows[16];
} configuration;

// Shapes the registers for so many rows, and for `depth` rungs a product. The shapes belong to the thread, and
// setting them is slow, so they stay. Reading them back also notices if other code has used the unit.
INLINE void configure(int rows, int depth) {
	const int first = ck_min(rows, UNIT_ROWS), more = rows - first, line = more ? CK_LINE : 0;
	const configuration wanted = {
		.palette = 1,
		.bytes = {CK_LINE, CK_LINE, line, line, 4 * depth, more ? 4 * depth : 0, CK_LINE, CK_LINE},
		.rows = {first, first, more, more, first, more, depth, depth},
	};
	configuration present;
	_tile_storeconfig(&present);
	FENCE(&present);
	if (memcmp(&present, &wanted, sizeof wanted) == 0) return;
	FENCE(&wanted);
	_tile_loadconfig(&wanted);
	FENCE(&wanted);
}

// Which of the four registers of sums a tile uses.
typedef struct {
	int tall, wide;
} shape;

// Does `instruction` to each register of sums, given the address of the first in rows of `stride` bytes.
#define EACH_SUM(instruction, s, first, stride) \
	do { \
		FENCE(first); \
		instruction(0, (char *)(first), stride); \
		if (s.wide) instruction(1, (char *)(first) + CK_LINE, stride); \
		if (s.tall) instruction(2, (char *)(first) + UNIT_ROWS * (stride), stride); \
		if (s.tall && s.wide) instruction(3, (char *)(first) + UNIT_ROWS * (stride) + CK_LINE, stride); \
		FENCE(first); \
	} while (0)

INLINE void load_weight_registers(shape s, const char *w, size_t stride) {
	_tile_loadd(6, w, stride);
	if (s.wide) _tile_loadd(7, w + CK_LINE, stride);
}

// Adds the products of the weights in hand and some activations.
#define MULTIPLY(instruction, s, x, stride) \
	do { \
		_tile_loadd(4, x, stride); \
		instruction(0, 4, 6); \
		if (s.wide) instruction(1, 4, 7); \
		if (s.tall) _tile_loadd(5, (x) + UNIT_ROWS * (stride), stride); \
		if (s.tall) instruction(2, 5, 6); \
		if (s.tall && s.wide) instruction(3, 5, 7); \
	} while (0)

// As fetch_ahead, but each line is asked for once: a tile reads too many to spend an instruction on each.
typedef struct {
	const char *next, *due;
	size_t stride;
} fetching;

INLINE void fetch_for_lines(fetching *f, int lines) {
	for (f->due += lines * f->stride; f->next < f->due; f->next += CK_LINE) __builtin_prefetch(f->next, 0, 2);
}

// A row has `terms` lines for 16 rungs. Its last line ends in zeros, and so do the rungs unless they are `ragged`.
INLINE void bf16_unit_tile(const ck_tile *t, shape s, int terms, int ragged) {
	const size_t w_stride = t->w_stride, x_stride = t->x_stride;
	const char *w = t->w, *x = t->x;
	fetching ahead = {t->ahead, t->ahead, t->ahead_stride};
	configure(t->rows, UNIT_ROWS);
	EACH_SUM(_tile_loadd, s, t->init, t->init_stride * sizeof(float));
	int left = t->rungs;
	for (; left >= (ragged ? UNIT_ROWS : 1); left -= UNIT_ROWS, w += UNIT_ROWS * w_stride) {
		load_weight_registers(s, w, w_stride);
		UNROLLED for (int term = 0; term < terms; term++, x += CK_LINE) MULTIPLY(_tile_dpbf16ps, s, x, x_stride);
		fetch_for_lines(&ahead, UNIT_ROWS << s.wide);
	}
	if (ragged && left > 0) {
		_Alignas(CK_LINE) char last[UNIT_ROWS][2 * CK_LINE] = {{0}};
		for (int rung = 0; rung < left; rung++) memcpy(last[rung], w + rung * w_stride, sizeof last[rung]);
		FENCE(last);
		load_weight_registers(s, last[0], sizeof last[0]);
		MULTIPLY(_tile_dpbf16ps, s, x, x_stride);
		FENCE(last);
	}
	EACH_SUM(_tile_stored, s, t->y, t->y_stride * sizeof(float));
}

typedef int32_t block_sums[CK_MAX_UNIT_ROWS][UNIT_WIDTH];

INLINE void scale_block(const ck_tile *t, int b, const float *from, size_t from_stride, float *to, size_t to_stride, block_sums sums) {
	const char *grid = grid_of(t, t->first_block + b, CK_INT8), *header = t->x + t->headers_at + b * sizeof(ck_block_header);
	const size_t x_stride = t->x_stride;
	vi zeros[2];
	vf scales[2];
	UNROLLED for (int v = 0; v < 2; v++) zeros[v] = load_zeros(grid, CK_INT8, t->lane + v * LANES), scales[v] = load_scales(t, grid, CK_INT8, t->lane + v * LANES);
	for (int r = 0, rows = t->rows; r < rows; r++, header += x_stride, from += from_stride, to += to_stride) {
		const vu minus_sum = broadcast(header + offsetof(ck_block_header, minus_sum));
		const vf x_scale = (vf)broadcast(header);
		UNROLLED for (int v = 0; v < 2; v++) {
			const vi exact = dot16((vi)load_u(sums[r] + v * LANES), (vu)zeros[v], minus_sum);
			store(to + v * LANES, add_block(load(from + v * LANES), exact, scales[v], x_scale));
		}
	}
}

// The vector units scale each block while the matrix unit multiplies the next.
INLINE void int_unit_tile(const ck_tile *t, shape s) {
	const int depth = t->block / 4, blocks = blocks_of(t, CK_INT8);
	_Alignas(CK_LINE) block_sums sums[2];
	_Alignas(CK_LINE) float totals[CK_MAX_UNIT_ROWS * UNIT_WIDTH];
	fetching ahead = {t->ahead, t->ahead, t->ahead_stride};
	configure(t->rows, depth);
	FENCE(t);
	for (int b = 0; b <= blocks; b++) {
		if (b < blocks) {
			_tile_zero(0);
			_tile_zero(1);
			if (s.tall) _tile_zero(2);
			if (s.tall) _tile_zero(3);
			load_weight_registers(s, t->w + b * depth * t->w_stride, t->w_stride);
			MULTIPLY(_tile_dpbsud, s, t->x + b * t->block, t->x_stride);
			fetch_for_lines(&ahead, 2 * depth);
		}
		if (b > 0) {
			const int first = b == 1, last = b == blocks;
			scale_block(t, b - 1, first ? t->init : totals, first ? t->init_stride : UNIT_WIDTH, last ? t->y : totals, last ? t->y_stride : UNIT_WIDTH, sums[~b & 1]);
		}
		if (b < blocks) EACH_SUM(_tile_stored, s, sums[b & 1], sizeof sums[0][0]);
	}
}

// Defines name, whose one function runs a statement on the tile t and its shape s, for any number of rows.
#define UNIT_TILES(name, input, wide, ...) \
	static void name##_0(const ck_tile *t) { \
		if (t->rows > UNIT_ROWS) { \
			const shape s = {1, wide}; \
			__VA_ARGS__; \
		} else { \
			const shape s = {0, wide}; \
			__VA_ARGS__; \
		} \
	} \
	static const ck_tiles name = {input, CK_MAX_UNIT_ROWS, AT_EVERY_HEIGHT(name##_0), AT_EVERY_HEIGHT(CK_STRIP << wide)};

UNIT_TILES(bf16_tiles, CK_INPUT_BF16, 1, bf16_unit_tile(t, s, 1, 1))
UNIT_TILES(int8_tiles, CK_INPUT_INT8, 1, int_unit_tile(t, s))
UNIT_TILES(page_tiles, CK_INPUT_BF16, 1, bf16_unit_tile(t, s, INPUT_TERMS, 0))
UNIT_TILES(narrow_page_tiles, CK_INPUT_BF16, 0, bf16_unit_tile(t, s, INPUT_TERMS, 0))

// Attention keeps its precision on the unit. A number of an fp16 page is exactly the sum of two bf16, which make a pair.
static void split_page(char *to, const char *from, int n) {
	for (int i = 0; i < n; i += LANES) {
		const vf x = f16_to_float(load_half(from + 2 * i));
		const vu high = (vu)x & 0xffff0000;
		store_u(to + 4 * i, high | (vu)(x - (vf)high) >> 16);
	}
}

// A query or a weight is exactly the sum of three, each of which meets both halves of a pair.
static void split_inputs(char *to, const float *x, const float *factors, int n) {
	(void)factors;
	for (int i = 0; i < n; i += LANES) {
		vf left = load(x + i);
		UNROLLED for (int term = 0; term < INPUT_TERMS; term++, to += CK_LINE) {
			const vu high = (vu)left & 0xffff0000;
			store_u(to, high | high >> 16);
			left -= (vf)high;
		}
	}
}

// Four products take about as long as four rounds of PEAK.
#define UNIT_PEAK(name, instruction, inputs_a_rung) \
	static double name(long rounds) { \
		_Alignas(CK_LINE) static const char operand[CK_LINE]; \
		configure(CK_MAX_UNIT_ROWS, UNIT_ROWS); \
		_tile_loadd(4, operand, 0); \
		_tile_loadd(5, operand, 0); \
		_tile_loadd(6, operand, 0); \
		_tile_loadd(7, operand, 0); \
		for (long round = 0; round < rounds / 4; round++) { \
			instruction(0, 4, 6); \
			instruction(1, 4, 7); \
			instruction(2, 5, 6); \
			instruction(3, 5, 7); \
		} \
		return 2.0 * (rounds / 4) * CK_MAX_UNIT_ROWS * UNIT_WIDTH * UNIT_ROWS * inputs_a_rung; \
	}
UNIT_PEAK(bf16_peak, _tile_dpbf16ps, 2)
UNIT_PEAK(int8_peak, _tile_dpbsud, 4)

static void fill_amx_tiles(ck_kernels *k) {
	k->tiles[CK_BF16] = bf16_tiles;
	k->tiles[CK_BF12].max_rows = 0;
	k->strips[CK_BF16] = NULL;
	k->row_costs[CK_BF16] = k->row_costs[CK_BF12] = 1;
	k->bulk[CK_INT8] = (ck_bulk){LEAST_INTEGER_ROWS, NULL, int8_tiles};
	k->bulk[CK_INT4] = (ck_bulk){LEAST_INTEGER_ROWS, k->bulk[CK_INT4].expand, int8_tiles};
	k->bulk[CK_SHORT4] = (ck_bulk){LEAST_INTEGER_ROWS, k->bulk[CK_SHORT4].expand, int8_tiles};
	k->bulk[CK_FP4] = (ck_bulk){LEAST_INTEGER_ROWS, k->bulk[CK_FP4].expand, int8_tiles};
	k->pages[CK_F16] = (ck_page_tiles){page_tiles, narrow_page_tiles, 4 * INPUT_TERMS, split_inputs, split_page};
	k->peak[CK_INPUT_BF16] = bf16_peak;
	k->peak[CK_INPUT_INT8] = int8_peak;
}
