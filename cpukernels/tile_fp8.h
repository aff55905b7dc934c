// The register tile of FP8. Codes become floats exactly, and each block's sum is scaled once.
#include "tile.h"

INLINE void fp8_tile(const ck_tile *t, int format, int rows, int vectors) {
	const size_t x_stride = t->x_stride, ahead_stride = t->ahead_stride;
	const char *w = t->w, *x = t->x, *ahead = t->ahead;
	const int past_caches = fetches_past_caches(t, rows), end = t->first_block + t->rungs / t->block;
	for (int b = t->first_block; b < end; b++) {
		const char *grid = t->grid + (size_t)(b >> t->group_shift) * ck_grid_bytes(format);
		UNROLLED for (int i = 0; i < ck_grid_bytes(format); i += CK_LINE) __builtin_prefetch(grid + 2 * ck_grid_bytes(format) + i);
		float_sums sums;
		UNROLLED for (int r = 0; r < rows; r++) {
			UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (vf){0};
		}
		const char *block_end = x + t->block * sizeof(float);
		do {
			ahead = fetch_ahead(ahead, ahead_stride, vectors * LANES, past_caches);
			UNROLLED for (int v = 0; v < vectors; v += 2) {
				vf pair[2];
				load_fp8(pair, w + v * LANES);
				UNROLLED for (int r = 0; r < rows; r++) {
					const vu input = load_input(x + r * x_stride);
					UNROLLED for (int i = 0; i < 2; i++) sums[r][v + i] = dot_f32(sums[r][v + i], (vu)pair[i], input);
				}
			}
			w += CK_PANEL, x += sizeof(float);
		} while (x < block_end);
		UNROLLED for (int r = 0; r < rows; r++) {
			const float *total = b == t->first_block ? t->init + r * t->init_stride : t->y + r * t->y_stride;
			UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = mul_add(sums[r][v], load(grid + 4 * (t->lane + v * LANES)), load(total + v * LANES));
		}
		store_sums(t, sums, rows, vectors);
	}
}

// The mask takes a register.
TILES(fp8_tiles, fp8_tile, CK_FP8, CK_INPUT_F32, FLOAT_VECTORS, (FLOAT_ROWS - 1))

static void fill_fp8_tiles(ck_kernels *k) {
	k->tiles[CK_FP8] = fp8_tiles;
	k->row_costs[CK_FP8] = 20;
}
