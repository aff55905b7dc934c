// The register tile of the floating-point formats.
#include "bf12.h"
#include "tile.h"

#ifdef USE_BF16
#define float_dot dot_bf16
#define PARTS(format) ((void)(format), 1)
#else
#define float_dot dot_f32
#define PARTS(format) ((format) == CK_BF16 ? 2 : 1)
#endif

INLINE vu part_of(vu w, int format, int part) { return PARTS(format) == 1 ? w : part ? w & 0xffff0000 : w << 16; }

// Loads input `part` of a rung for one vector of outputs.
INLINE vu load_weights(const char *rung, int format, int vector, int part) {
	if (format == CK_F16) return (vu)f16_to_float(load_half(rung + vector * VECTOR_BYTES / 2));
	return part_of(load_u(rung + vector * VECTOR_BYTES), format, part);
}

// Adds `rungs` of a tile's rungs, from `first` on, to sums.
INLINE void add_rungs(float_sums sums, const ck_tile *t, size_t first, int rungs, int format, int rows, int vectors) {
	const int parts = PARTS(format), bytes = vectors * VECTOR_BYTES / (format == CK_F16 ? 2 : 1);
	const char *w = t->w + first * t->w_stride, *x = t->x + first * 4 * parts;
	const char *ahead = t->ahead + first * bytes * t->ahead_stride / CK_LINE;
	const size_t w_stride = t->w_stride, x_stride = t->x_stride, ahead_stride = t->ahead_stride;
	const int past_caches = fetches_past_caches(t, rows);
	do {
		ahead = fetch_ahead(ahead, ahead_stride, bytes, past_caches);
		UNROLLED for (int part = 0; part < parts; part++, x += 4) {
			vu weights[MAX_VECTORS];
			UNROLLED for (int v = 0; v < vectors && rows > 1; v++) {
				weights[v] = load_weights(w, format, v, part);
				IN_REGISTER(weights[v]);
			}
			UNROLLED for (int r = 0; r < rows; r++) {
				vu input = load_input(x + r * x_stride);
				UNROLLED for (int v = 0; v < vectors; v++) {
					sums[r][v] = float_dot(sums[r][v], rows > 1 ? weights[v] : load_weights(w, format, v, part), input);
					if (parts > 1 && rows > 1) IN_PLACE(sums[r][v], weights[v], input);
				}
			}
			// Loading a rung again for its second part costs less than the registers to keep it.
			if (parts > 1 && rows > 1) __asm__("" : "+r"(w));
		}
		w += w_stride;
	} while (--rungs);
}

INLINE void float_tile(const ck_tile *t, int format, int rows, int vectors) {
	float_sums sums;
	if (format != CK_F32) {
		load_sums(sums, t, rows, vectors);
		add_rungs(sums, t, 0, t->rungs, format, rows, vectors);
		store_sums(t, sums, rows, vectors);
		return;
	}
	// fp32 is the exact mode. Short runs are summed apart, so that a large total is rounded seldom.
	for (int first = 0; first < t->rungs; first += CK_F32_RUN) {
		UNROLLED for (int r = 0; r < rows; r++) {
			UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (vf){0};
		}
		add_rungs(sums, t, first, ck_min(CK_F32_RUN, t->rungs - first), format, rows, vectors);
		UNROLLED for (int r = 0; r < rows; r++) {
			const float *total = first == 0 ? t->init + r * t->init_stride : t->y + r * t->y_stride;
			UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += load(total + v * LANES);
		}
		store_sums(t, sums, rows, vectors);
	}
}

INLINE void add_bf16(float_sums sums, int v, vu w, const char *x, size_t x_stride, int rows) {
	const int parts = PARTS(CK_BF16);
	UNROLLED for (int part = 0; part < parts; part++) {
		UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = float_dot(sums[r][v], part_of(w, CK_BF16, part), load_input(x + r * x_stride + 4 * part));
	}
}

// Unless it `keeps` the rungs for other tiles, it writes out only those with a patch, each over the last.
INLINE void bf12_tile(const ck_tile *t, int rows, int keeps) {
	enum { VECTORS = CK_PANEL / LANES, RUNG_WORDS = 2 * CK_PANEL };
	float_sums sums;
	load_sums(sums, t, rows, VECTORS);
	const char *w = t->w, *x = t->x, *ahead = t->ahead;
	char *to = t->expanded;
	const size_t x_stride = t->x_stride, ahead_stride = t->ahead_stride, to_stride = keeps ? ck_rung_bytes(CK_BF16) : 0;
	const int past_caches = fetches_past_caches(t, rows);
	const vu bases = splat_u(BOTH(t->base));
	const ck_patch *patch = t->patch;
	const uint32_t end = t->first_rung + t->rungs;
	uint32_t rung = t->first_rung;
	for (;; rung++, w += 3 * CK_LINE, x += 4 * PARTS(CK_BF16), to += to_stride) {
		const uint32_t patched = patch < t->patches_end ? (uint32_t)ck_min(patch->index / RUNG_WORDS, end) : end;
		for (; rung < patched; rung++, w += 3 * CK_LINE, x += 4 * PARTS(CK_BF16), to += to_stride) {
			ahead = fetch_ahead(ahead, ahead_stride, 3 * CK_LINE, past_caches);
			UNROLLED for (int i = 0; i < VECTORS; i++) {
				const int v = i % 4 * (VECTORS / 4) + i / 4; // the four that are made of the same three go together
				const vu plain = expand_bf12(w, v, bases);
				add_bf16(sums, v, plain, x, x_stride, rows);
				if (keeps) store_u(to + v * VECTOR_BYTES, plain);
			}
		}
		if (rung == end) break;
		ahead = fetch_ahead(ahead, ahead_stride, 3 * CK_LINE, past_caches);
		UNROLLED for (int v = 0; v < VECTORS; v++) store_u(to + v * VECTOR_BYTES, expand_bf12(w, v, bases));
		for (; patch < t->patches_end && patch->index / RUNG_WORDS == rung; patch++) memcpy(to + patch->index % RUNG_WORDS * 2, &patch->word, 2);
		UNROLLED for (int v = 0; v < VECTORS; v++) add_bf16(sums, v, load_u(to + v * VECTOR_BYTES), x, x_stride, rows);
	}
	store_sums(t, sums, rows, VECTORS);
}

#define BF12_TILE(rows) \
	static void bf12_tiles_##rows(const ck_tile *t) { \
		if (rows > BF12_ROWS) return; \
		if (t->keeps_expanded) bf12_tile(t, rows, 1); \
		else bf12_tile(t, rows, 0); \
	}
BF12_TILE(0)
BF12_TILE(1)
BF12_TILE(2)
BF12_TILE(3)
BF12_TILE(4)

STRIP_TILE(bf16_strip_tiles, float_tile, CK_BF16)

static void fill_bf16_tiles(ck_kernels *k, ck_tiles plain) {
	k->strips[CK_BF16] = bf16_strip_tiles_1;
	k->tiles[CK_BF16] = plain;
	k->tiles[CK_BF12] = (ck_tiles){plain.input, BF12_ROWS, {bf12_tiles_0, bf12_tiles_1, bf12_tiles_2, bf12_tiles_3, bf12_tiles_4}, {0}};
}

#ifdef USE_BF16
TILES(bf16_tiles, float_tile, CK_BF16, CK_INPUT_BF16, FLOAT_VECTORS, FLOAT_ROWS)
PEAK(bf16_peak, vf, dot_bf16, 4)

static void fill_float_tiles(ck_kernels *k) {
	fill_bf16_tiles(k, bf16_tiles);
	k->peak[CK_INPUT_BF16] = bf16_peak;
}
#else
TILES(f32_tiles, float_tile, CK_F32, CK_INPUT_F32, FLOAT_VECTORS, FLOAT_ROWS)
TILES(f16_tiles, float_tile, CK_F16, CK_INPUT_F32, FLOAT_VECTORS, FLOAT_ROWS)
TILES(bf16_tiles, float_tile, CK_BF16, CK_INPUT_F32, FLOAT_VECTORS, FLOAT_ROWS)
TILES(narrow_f32_tiles, float_tile, CK_F32, CK_INPUT_F32, ONE_VECTOR, FLOAT_ROWS)
TILES(narrow_f16_tiles, float_tile, CK_F16, CK_INPUT_F32, ONE_VECTOR, FLOAT_ROWS)
STRIP_TILE(f32_strip_tiles, float_tile, CK_F32)
STRIP_TILE(f16_strip_tiles, float_tile, CK_F16)
PEAK(f32_peak, vf, dot_f32, 2)

static void fill_float_tiles(ck_kernels *k) {
	k->tiles[CK_F32] = f32_tiles;
	k->tiles[CK_F16] = f16_tiles;
	fill_bf16_tiles(k, bf16_tiles);
	k->pages[CK_F32] = (ck_page_tiles){f32_tiles, narrow_f32_tiles, sizeof(float), NULL, NULL};
	k->pages[CK_F16] = (ck_page_tiles){f16_tiles, narrow_f16_tiles, sizeof(float), NULL, NULL};
	k->strips[CK_F32] = f32_strip_tiles_1;
	k->strips[CK_F16] = f16_strip_tiles_1;
	k->row_costs[CK_F32] = k->row_costs[CK_F16] = k->row_costs[CK_BF16] = k->row_costs[CK_BF12] = 16;
	k->shrink_bf12 = shrink_bf12;
	k->peak[CK_INPUT_F32] = f32_peak;
}
#endif
