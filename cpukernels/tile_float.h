// The register tile of the floating-point formats.
#include "tile.h"

INLINE vf dot_f32(vf sums, vu w, vu x) { return mul_add((vf)w, (vf)x, sums); }

// Loads input `part` of a step for one vector of outputs.
INLINE vu load_weights(const char *step, int format, int vector, int part) {
	if (format == CK_F16) return (vu)f16_to_float(load_half(step + vector * VECTOR_BYTES / 2));
	vu w = load_u(step + vector * VECTOR_BYTES);
#ifndef USE_BF16
	if (format == CK_BF16) return part ? w & 0xffff0000 : w << 16;
#endif
	(void)part;
	return w;
}

#ifdef USE_BF16
#define float_dot dot_bf16
#define PARTS(format) 1
#else
#define float_dot dot_f32
#define PARTS(format) ((format) == CK_BF16 ? 2 : 1)
#endif

INLINE void float_tile(const ck_tile *t, int format, int rows, int vectors) {
	const int parts = PARTS(format);
	vf sums[CK_MAX_TILE_ROWS][MAX_VECTORS];
	UNROLLED for (int r = 0; r < rows; r++) {
		UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = load(t->init + r * t->init_stride + v * LANES);
	}
	const char *w = t->w, *x = t->x, *ahead = t->ahead;
	const size_t w_stride = t->w_stride, x_stride = t->x_stride, ahead_stride = t->ahead_stride;
	int steps = t->steps;
	do {
		ahead = fetch_ahead(ahead, ahead_stride, vectors * VECTOR_BYTES / (format == CK_F16 ? 2 : 1));
		UNROLLED for (int part = 0; part < parts; part++, x += 4) {
			vu weights[MAX_VECTORS];
			UNROLLED for (int v = 0; v < vectors; v++) {
				weights[v] = load_weights(w, format, v, part);
				if (rows > 1) IN_REGISTER(weights[v]);
			}
			UNROLLED for (int r = 0; r < rows; r++) {
				vu input = broadcast(x + r * x_stride);
				UNROLLED for (int v = 0; v < vectors; v++) {
					sums[r][v] = float_dot(sums[r][v], weights[v], input);
					if (parts > 1 && rows > 1) IN_PLACE(sums[r][v], weights[v], input);
				}
			}
			// Loading a step again for its second part costs less than the registers to keep it.
			if (parts > 1 && rows > 1) __asm__("" : "+r"(w));
		}
		w += w_stride;
	} while (--steps);
	float *y = t->y;
	const size_t y_stride = t->y_stride;
	UNROLLED for (int r = 0; r < rows; r++) {
		UNROLLED for (int v = 0; v < vectors; v++) store(y + r * y_stride + v * LANES, sums[r][v]);
	}
}

#ifdef USE_BF16
TILES(bf16_tiles, float_tile, CK_BF16, CK_INPUT_BF16, FLOAT_VECTORS, FLOAT_ROWS)
PEAK(bf16_peak, vf, dot_bf16, 4)

static void fill_float_tiles(ck_kernels *k) {
	k->tiles[CK_BF16] = bf16_tiles;
	k->peak[CK_INPUT_BF16] = bf16_peak;
}
#else
#define ONE_VECTOR(rows) 1
TILES(f32_tiles, float_tile, CK_F32, CK_INPUT_F32, FLOAT_VECTORS, FLOAT_ROWS)
TILES(f16_tiles, float_tile, CK_F16, CK_INPUT_F32, FLOAT_VECTORS, FLOAT_ROWS)
TILES(bf16_tiles, float_tile, CK_BF16, CK_INPUT_F32, FLOAT_VECTORS, FLOAT_ROWS)
TILES(narrow_f32_tiles, float_tile, CK_F32, CK_INPUT_F32, ONE_VECTOR, FLOAT_ROWS)
TILES(narrow_f16_tiles, float_tile, CK_F16, CK_INPUT_F32, ONE_VECTOR, FLOAT_ROWS)
PEAK(f32_peak, vf, dot_f32, 2)

static void fill_float_tiles(ck_kernels *k) {
	k->tiles[CK_F32] = f32_tiles;
	k->tiles[CK_F16] = f16_tiles;
	k->tiles[CK_BF16] = bf16_tiles;
	k->narrow_tiles[CK_F32] = narrow_f32_tiles;
	k->narrow_tiles[CK_F16] = narrow_f16_tiles;
	k->peak[CK_INPUT_F32] = f32_peak;
}
#endif
