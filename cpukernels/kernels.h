// The table of primitives that each instruction set fills. The drivers (matmul.c, attention.c,
// pack.c and others) hold the loops and the threading, and reach vector code only through it.
#ifndef CK_KERNELS_H
#define CK_KERNELS_H

#include <stddef.h>
#include <stdint.h>

// A matrix is stored in panels of 64 outputs. A panel is a run of rungs, and a rung holds the next
// few inputs of all 64 outputs, so vector lanes are outputs and every sum runs in input order.
//
//   format  inputs  bytes  a rung holds
//   F32     1       256    64 floats
//   F16     1       128    64 halves
//   BF16    2       256    64 pairs
//   BF12    2       192    a BF16 rung at 12 bits a weight (bf12.h)
//   INT8    4       256    64 × 4 unsigned codes
//   INT4    8       256    64 × 4 bytes; low nibbles are inputs 0-3, high nibbles 4-7
//   FP8     1       64     64 E4M3 codes
//   FP4     8       256    E2M1 codes, as INT4 has them
//   SHORT4  8       256    INT4 with a shorter grid
//   NESTED4 8       256    codes as INT4 has them
//   NESTED5 32      1280   codes of 5 bits (code_bits.h)
//   NESTED6 16      768    codes of 6 bits
//   TABLE4  8       256    places in a table of 16 levels, as INT4 has its codes
//
// The last four have nested scales. A group of inputs has a half for each output, and each block of the group a signed
// byte that multiplies it. NESTED4 and NESTED5 have offsets of the same kind, and the other two a fixed zero point.
enum { CK_F32, CK_F16, CK_BF16, CK_INT8, CK_INT4, CK_BF12, CK_FP8, CK_FP4, CK_SHORT4, CK_NESTED4, CK_NESTED5, CK_NESTED6, CK_TABLE4, CK_FORMATS };

enum {
	CK_PANEL = 64,
	CK_STRIP = 16, // the fewest outputs of a task
	CK_LINE = 64,
	CK_MAX_TILE_ROWS = 6, // in vector registers
	CK_MAX_UNIT_ROWS = 32, // in a matrix unit, or a tile of nested scales
	CK_F32_RUN = 32, // rungs that an F32 tile sums before adding them to the total
	CK_MAX_GROUP = 128, // of weights that are quantized while packing
	CK_STREAM_AHEAD = 4096, // bytes; how far ahead memory that is read once is prefetched
	// The grid of one group in one panel. INT8: 64 floats whose low byte is the zero point.
	// INT4: the top 16 bits of 64 scales, then 64 bytes of 4 more scale bits over the zero point.
	CK_INT8_GRID_BYTES = 256,
	CK_INT4_GRID_BYTES = 192,
	// SHORT4: a byte for each scale, then 32 bytes with the zero points of the first 32 outputs under those of the others.
	// A panel's grids are followed by a window of 16 bits for each output. Its top 14 are those of the least scale, as a
	// float, and its last two say by how many places a scale's byte is shifted before it is added to these.
	CK_SHORT4_GRID_BYTES = 96,
	CK_WINDOW_SHIFT = 18,
	// FP8: 64 floats, each CK_FP8_SHORTFALL times the scale. FP4: the exponents of 64 scales.
	CK_FP8_GRID_BYTES = 256,
	CK_FP4_GRID_BYTES = 64,
	CK_FP8_SHORTFALL = 256, // the bits of an E4M3 code, taken as a half, give so much less than its value
	CK_FACTOR_ZERO = 128,   // is added to the bytes of nested scales
	CK_STATE_STRIP = 32,    // columns of a recurrent state that lie together
};

static inline int ck_is_nested(int format) { return format >= CK_NESTED4; }
static inline int ck_has_offsets(int format) { return format == CK_NESTED4 || format == CK_NESTED5; }

static inline int ck_rung_inputs(int format) {
	static const int inputs[CK_FORMATS] = {1, 1, 2, 4, 8, 2, 1, 8, 8, 8, 32, 16, 8};
	return inputs[format];
}

static inline int ck_rung_bytes(int format) {
	static const int bytes[CK_FORMATS] = {256, 128, 256, 256, 256, 192, 64, 256, 256, 256, 1280, 768, 256};
	return bytes[format];
}

static inline int ck_code_bits(int format) { return 8 * ck_rung_bytes(format) / CK_PANEL / ck_rung_inputs(format); }

// With nested scales, a grid is 64 halves and then any 64 of offsets. The factors of a block take half as many bytes.
static inline int ck_grid_bytes(int format) {
	if (ck_is_nested(format)) return (2 << ck_has_offsets(format)) * CK_PANEL;
	if (format == CK_SHORT4) return CK_SHORT4_GRID_BYTES;
	return format == CK_FP4 ? CK_FP4_GRID_BYTES : format == CK_FP8 ? CK_FP8_GRID_BYTES : format == CK_INT4 ? CK_INT4_GRID_BYTES : CK_INT8_GRID_BYTES;
}

enum { CK_SILU, CK_GELU, CK_GELU_TANH, CK_QUICK_GELU, CK_RELU, CK_RELU_SQUARED, CK_TANH, CK_SIGMOID, CK_IDENTITY };

// How a tile wants its activations.
enum { CK_INPUT_F32, CK_INPUT_BF16, CK_INPUT_INT8, CK_INPUTS };

// Describes a block of 8-bit activations.
typedef struct {
	float scale;
	union {
		int32_t minus_sum; // minus the sum of the codes, in the low 16 bits
		float minus_total; // for nested scales: that times the scale
	};
} ck_block_header;

// What the grids that the quantizer chooses have to be like.
typedef struct {
	int bits, symmetric;
	int thorough; // whether the importances are measured, and so worth a slower search
	const uint16_t *windows; // NULL, or those of SHORT4
} ck_grid_rules;

// A weight that does not fit BF12.
typedef struct {
	uint32_t index; // among the 16-bit words of the plain panel
	uint16_t word;
} ck_patch;

// One register tile: y = init + x·w for a few rows of x and a strip of a panel.
typedef struct {
	const char *w; // the strip's first rung
	size_t w_stride;
	int rungs, rows; // only a matrix unit's tile is not made for its number of rows
	const char *x;
	size_t x_stride;
	const float *init;
	size_t init_stride; // in floats, as is y_stride
	float *y;
	size_t y_stride;
	// For each cache line of weights that it reads, a tile prefetches `ahead` and advances it by
	// ahead_stride bytes. The tiles of a stretch so share the fetching of the next one.
	const char *ahead;
	size_t ahead_stride;
	int past_caches; // whether what it prefetches should leave the caches once it has been read
	// Formats with a grid only. Block i of the tile belongs to group (first_block + i) >> group_shift.
	const char *grid;
	const char *factors; // for nested scales those of the tile's first block, and for SHORT4 the windows
	int lane, block, first_block, group_shift;
	ptrdiff_t headers_at; // how far a row's first header lies from its first code
	// BF12 only. The tile leaves its rungs in `expanded` as BF16, for the tiles of other rows. Its
	// patches are those from `patch` on that lie in its rungs, the first of which is first_rung.
	char *expanded;
	int keeps_expanded;
	uint32_t base, first_rung;
	const ck_patch *patch, *patches_end;
} ck_tile;

typedef void ck_tile_fn(const ck_tile *);

// The tiles of one format, indexed by ck_height of the row count. width is the number of outputs in a strip. BF12
// has only tiles as wide as a panel, and one of no rows that just expands.
typedef struct {
	int input, max_rows;
	ck_tile_fn *run[CK_MAX_TILE_ROWS + 1];
	int width[CK_MAX_TILE_ROWS + 1];
} ck_tiles;

// Rewrites a panel-wide tile's rungs, and then its grids, and points the tile at what it wrote.
typedef void ck_expand_fn(ck_tile *, char *to);

// A faster way to the same bits for many rows, if least_rows is not 0. It may first expand the weights, once for all rows.
typedef struct {
	int least_rows;
	ck_expand_fn *expand;
	ck_tiles tiles;
} ck_bulk;

// How attention multiplies by the pages of one format of cache. pages.h has their layouts.
typedef struct {
	ck_tiles wide, narrow; // the narrow ones take the tail of a head
	int input_bytes;
	// Unless the tiles read floats, this gives n of them the form that they read. n is a multiple of CK_STRIP.
	// With 8-bit pages, each float is first multiplied by its factor, if there are any, and a scale follows them.
	void (*prepare)(char *to, const float *x, const float *factors, int n);
	// Unless the tiles read a page as it is, this gives n of its numbers 4 bytes each.
	void (*expand)(char *to, const char *from, int n);
} ck_page_tiles;

// Below every score, and finite so that its difference from itself is 0.
#define CK_NO_SCORE (-1e30f)

// The running softmax of one query, and what turns its raw scores into logits.
typedef struct {
	float sums[16]; // by lane
	float max;
	float slope;
	int position;
} ck_softmax_row;

typedef struct {
	float scale, soft_cap;
	int window, coarse_slopes;
	int width, stride; // of the output rows
} ck_softmax;

// How many scores lie above a number and how many equal it, and the weight of those above.
typedef struct {
	int above, equal;
	double weight_above;
} ck_tally;

// What a token does to a state S: with u = gain·(value − recall·key·S), S becomes decay·S + key ⊗ u.
// The result is reading·query·S + skip·value.
typedef struct {
	float decay, recall, gain, reading;
} ck_gates;

// Some tokens' pass over some strips of a state, each of which is [key_size][CK_STATE_STRIP]. Strides count floats.
typedef struct {
	const float *query, *key, *value;
	float *y;
	size_t query_stride, key_stride, value_stride, y_stride;
	const ck_gates *gates;
	const float *before;
	float *after; // may be the same
	int tokens, key_size, columns, recalls;
	float skip;
} ck_scan;

typedef struct {
	ck_tiles tiles[CK_FORMATS];
	ck_bulk bulk[CK_FORMATS];
	ck_page_tiles pages[CK_INT8 + 1];
	ck_tile_fn *strips[CK_FORMATS]; // for one row and CK_STRIP outputs; BF12 and FP8 have none
	// The time to multiply a weight by one row, where that of a bit from memory is 8. It only deals work out.
	int row_costs[CK_FORMATS];

	void (*from_f16)(float *y, const void *x, int n);
	void (*from_bf16)(float *y, const void *x, int n);
	void (*to_f16)(void *y, const float *x, int n);
	void (*to_bf16)(void *y, const float *x, int n);
	void (*to_int8)(char *codes, ck_block_header *headers, const float *x, int n, int block);

	// Turns 64 scores a row into weights, for the keys from first_key on, and rescales out.
	void (*softmax)(const ck_softmax *, ck_softmax_row *state, float *scores, float *out, int rows, int first_key);
	// Adds a partial result of attention to a total. Each is `width` floats, the largest score and the sum of the weights.
	void (*merge)(float *total, const float *partial, int width);
	void (*moments)(float sums[2], const float *x, int n, float center);
	void (*normalize)(float *y, const float *x, int n, float mean, float scale, const float *weight, const float *bias);
	void (*rotate)(float *y, const float *x, const float *cos_sin, int pairs, int interleaved);
	void (*activate)(float *y, const float *x, const float *times, int n, int fn);
	void (*activate_limited)(float *y, const float *gate, const float *up, int n, int fn, float limit);
	// y = bias + the sum of inputs[tap] · weights[tap], whose rows lie `stride` floats apart. bias may be NULL.
	void (*convolve)(float *y, const float *const *inputs, const float *weights, size_t stride, const float *bias, int taps, int n);
	void (*scan)(const ck_scan *);
	void (*add_scaled)(float *y, const float *base, const float *x, int n, float by);
	void (*clamp)(float *y, const float *x, int n, float limit);
	float (*max)(const float *x, int n);
	float (*sum_abs)(const float *x, int n);
	float (*sum_exp)(const float *x, int n, float minus);
	void (*weigh)(float *y, const float *x, int n, float minus, float by); // y = exp((x - minus) · by)
	ck_tally (*tally)(const float *scores, const float *weights, int n, float pivot); // weights may be NULL
	// Lists the indices of the scores that lie strictly between two numbers, and returns how many there are.
	// A high of NaN is no limit.
	int (*list_between)(int32_t *indices, const float *scores, int n, float low, float high);

	// Packing. `columns` is [inputs][64] floats.
	int (*all_finite)(const float *x, int n);
	void (*encode_bf16)(char *rungs, const float *columns, int inputs);
	void (*encode_codes)(char *rungs, const float *columns, int inputs, int bits);
	void (*encode_bytes)(char *rungs, const float *codes, int n);
	// Chooses one group's grid for 64 outputs and replaces the weights by their codes. The grid has
	// a small sum of squared errors, each weighted by its input's importance.
	void (*quantize)(float *columns, const float *importance, int inputs, ck_grid_rules, float *scales, float *zeros);
	// Returns how many weights fell outside the window, and writes their indices to `outside`.
	int (*shrink_bf12)(char *to, const char *from, int rungs, uint32_t base, uint32_t *outside);

	// Machine limits. peak returns the number of arithmetic operations that it did.
	uint32_t (*read)(const char *data, size_t bytes);
	double (*peak[CK_INPUTS])(long rounds);
} ck_kernels;

// These fill the table.
void ck_fill_portable(ck_kernels *);
void ck_fill_avx2(ck_kernels *);
void ck_fill_avx512(ck_kernels *);
void ck_fill_neon(ck_kernels *);
// These replace only the products of the set that they extend.
void ck_fill_avxvnni(ck_kernels *);
void ck_fill_avx512vnni(ck_kernels *);
void ck_fill_avx512bf16(ck_kernels *);
void ck_fill_amx(ck_kernels *);
void ck_fill_i8mm(ck_kernels *);

static inline int ck_min(int a, int b) { return a < b ? a : b; }
static inline int ck_max(int a, int b) { return a > b ? a : b; }
static inline int ck_ceil_div(int a, int b) { return (a + b - 1) / b; }
static inline int ck_height(int rows) { return ck_min(rows, CK_MAX_TILE_ROWS); }
static inline int ck_round_up(int a, int b) { return ck_ceil_div(a, b) * b; }

#endif
