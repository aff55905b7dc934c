// The register tile of the 8-bit KV cache: signed codes times activations of 16 bits. The sums are exact.
//
// A rung has four inputs of each output, in the order 0, 2, 1, 3, and a row has two words for a rung. They are inputs
// 0 and 1, and then 2 and 3, which meet the low and then the high bytes of the codes. With DOT16_BY_BYTES they are
// the high and then the low bytes of all four, and the tile makes a pass over its rungs for each.
#include "tile.h"

// Both of its bytes can be signed, and its products with 512 codes fit 32 bits.
enum { LARGEST_INPUT = 127 * 256 };

#ifdef DOT16_BY_BYTES
enum { CACHE_PASSES = 2 };
INLINE vu codes_for_word(vu rung, int word) { return (void)word, rung; }
#else
enum { CACHE_PASSES = 1 };
#ifndef LOW_BYTES
INLINE vu low_bytes(vu halves) { return (vu)((vshort)((vushort)halves << 8) >> 8); }
#endif
INLINE vu codes_for_word(vu rung, int word) { return word ? (vu)((vshort)rung >> 8) : low_bytes(rung); }

// Stores the low halves of the lanes.
INLINE void store_inputs(char *to, vi inputs) { store_half(to, narrow_to_halves((vu)inputs & 0xffff)); }
#endif

INLINE void add_word(int_sums sums, const char *w, const char *x, size_t x_stride, int word, int rows, int vectors) {
	vu codes[MAX_VECTORS];
	UNROLLED for (int v = 0; v < vectors; v++) codes[v] = codes_for_word(load_u(w + v * VECTOR_BYTES), word);
	UNROLLED for (int r = 0; r < rows; r++) {
		const vu input = load_input(x + r * x_stride);
		UNROLLED for (int v = 0; v < vectors; v++) {
			sums[r][v] = dot16(sums[r][v], codes[v], input);
			IN_REGISTER(sums[r][v]);
		}
	}
}

// The grid, if any, has a scale for each output.
INLINE void cache_tile(const ck_tile *t, int format, int rows, int vectors) {
	(void)format;
	const size_t w_stride = t->w_stride, x_stride = t->x_stride, ahead_stride = t->ahead_stride;
	static const float ones[CK_PANEL] = {[0 ... CK_PANEL - 1] = 1};
	const char *ahead = t->ahead, *grid = t->grid ? t->grid : (const char *)ones;
	int_sums sums;
	UNROLLED for (int pass = 0; pass < CACHE_PASSES; pass++) {
		UNROLLED for (int r = 0; r < rows; r++) {
			UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = pass ? sums[r][v] * 256 : (vi){0};
		}
		const char *w = t->w, *x = t->x, *end = x + 8 * t->rungs;
		do {
			ahead = fetch_ahead(ahead, ahead_stride, vectors * VECTOR_BYTES / CACHE_PASSES, 0);
			UNROLLED for (int word = pass; word < 2; word += CACHE_PASSES) {
				add_word(sums, w, x + 4 * word, x_stride, word, rows, vectors);
				if (rows > 1) __asm__("" : "+r"(w)); // load again rather than hold the rung in registers
			}
			w += w_stride, x += 8;
		} while (x < end);
	}
	const char *row_scales = t->x + t->headers_at;
	const float *init = t->init;
	float *y = t->y;
	const size_t init_stride = t->init_stride, y_stride = t->y_stride;
	UNROLLED for (int v = 0; v < vectors; v++) {
		const vf scales = load(grid + v * VECTOR_BYTES);
		UNROLLED for (int r = 0; r < rows; r++) {
			const vf scale = scales * (vf)broadcast(row_scales + r * x_stride);
			store(y + r * y_stride + v * LANES, mul_add(to_float(sums[r][v]), scale, load(init + r * init_stride + v * LANES)));
		}
	}
}

// The factor of a 0 is that of a slot which is not in use, and may be anything.
INLINE vf factored(const float *x, const float *factors, int i) {
	const vf v = load(x + i);
	return factors ? (vf)((vi)(v * load(factors + i)) & (v != 0.0f)) : v;
}

INLINE void quantize_inputs(char *to, const float *x, const float *factors, int n) {
	vf largest = {0}, poison = {0};
	for (int i = 0; i < n; i += LANES) {
		largest = larger(absolute(factored(x, factors, i)), largest);
		if (!factors) poison += load(x + i) * 0.0f; // a weight that is NaN reaches the result through the softmax's sum
	}
	const float max = lane_max(largest), scale = max * (1.0f / LARGEST_INPUT) + (factors ? 0 : lane_sum(poison));
	const vf inverse = splat(max > 1e-30f ? LARGEST_INPUT / max : 0);
	for (int i = 0; i < n; i += LANES) store_inputs(to + 2 * i, (vi)mul_add(factored(x, factors, i), inverse, splat(ROUNDER)));
	memcpy(to + 2 * n, &scale, sizeof scale);
}

static void prepare_for_cache(char *to, const float *x, const float *factors, int n) {
	if (factors && n == CK_PANEL) quantize_inputs(to, x, factors, CK_PANEL); // unrolled, as it runs for every page
	else quantize_inputs(to, x, factors, n);
}

TILES(cache_tiles, cache_tile, CK_INT8, CK_INPUT_INT8, INT_VECTORS, INT_ROWS)
TILES(narrow_cache_tiles, cache_tile, CK_INT8, CK_INPUT_INT8, ONE_VECTOR, INT_ROWS)

static void fill_cache_tiles(ck_kernels *k) { k->pages[CK_INT8] = (ck_page_tiles){cache_tiles, narrow_cache_tiles, 2, prepare_for_cache, NULL}; }
