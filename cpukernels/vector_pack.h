// Turning columns of 64 float weights into rungs, and choosing quantization grids.
#include "code_bits.h"

static int all_finite(const float *x, int n) {
	vf poison = {0};
	for (int i = 0; i < n; i += LANES) poison = (vf)((vu)poison | (vu)(load(x + i) * 0.0f));
	float sum = lane_sum(poison);
	return sum == sum;
}

static void encode_bf16(char *rungs, const float *columns, int inputs) {
	for (int k = 0; k < inputs; k += 2, columns += 2 * CK_PANEL, rungs += 4 * CK_PANEL) {
		for (int i = 0; i < CK_PANEL; i += LANES) {
			store_u(rungs + 4 * i, round_to_bf16(load(columns + i)) >> 16 | round_to_bf16(load(columns + CK_PANEL + i)));
		}
	}
}

INLINE void encode_codes_of(char *rungs, const float *columns, int inputs, int bits) {
	const int words = ck_rung_words(bits), per_rung = 32 * words / bits;
	for (int k = 0; k < inputs; k += per_rung, columns += per_rung * CK_PANEL, rungs += 4 * words * CK_PANEL) {
		for (int lane = 0; lane < CK_PANEL; lane += LANES) {
			vu packed[5] = {{0}};
			UNROLLED for (int quad = 0; quad < per_rung / 4; quad++) {
				vu codes = {0};
				UNROLLED for (int j = 0; j < 4; j++) codes |= (vu)truncate_to_int(load(columns + (4 * quad + j) * CK_PANEL + lane)) << 8 * j;
				UNROLLED for (int i = 0; i < CK_CODE_PIECES; i++) {
					const ck_code_piece p = ck_piece_of(bits, quad, i);
					packed[p.word] |= (codes & p.mask * 0x01010101u) << p.shift;
				}
			}
			UNROLLED for (int word = 0; word < words; word++) store_u(rungs + ck_word_offset(bits, lane, word), packed[word]);
		}
	}
}

static void encode_codes(char *rungs, const float *columns, int inputs, int bits) {
	switch (bits) {
	case 4: encode_codes_of(rungs, columns, inputs, 4); break;
	case 5: encode_codes_of(rungs, columns, inputs, 5); break;
	case 6: encode_codes_of(rungs, columns, inputs, 6); break;
	default: encode_codes_of(rungs, columns, inputs, 8);
	}
}

static void encode_bytes(char *rungs, const float *codes, int n) {
	for (int i = 0; i < n; i += LANES) store_bytes(rungs + i, (vi)((vu)truncate_to_int(load(codes + i)) << 24) >> 24);
}

// A grid for one vector of outputs: weight ≈ scale · (code − zero).
typedef struct {
	vf scale, zero;
} grid;

INLINE vf between(vf v, vf low, vf high) { return smaller(high, larger(low, v)); }
INLINE vf nearest_product(vf a, vf b) { return mul_add(a, b, splat(ROUNDER)) - ROUNDER; }

// Refits the scale to the codes that g gives, by least squares. Returns how much of the weights'
// weighted energy the grid then keeps, in units of `unit`², which keep the squares in range.
INLINE vf refit(grid *g, const float *columns, const float *importance, int inputs, float top, vf unit) {
	vf inverse = 1.0f / g->scale, low = -g->zero, high = top - g->zero;
	vf along[2] = {{0}, {0}}, squares[2] = {{0}, {0}};
	for (int k = 0; k < inputs; k += 2) {
		UNROLLED for (int j = 0; j < 2; j++) {
			vf w = load(columns + (k + j) * CK_PANEL), level = between(nearest_product(w, inverse), low, high);
			vf weighted = level * importance[k + j];
			along[j] = mul_add(weighted, w, along[j]);
			squares[j] = mul_add(weighted, level, squares[j]);
		}
	}
	vf dot = along[0] + along[1];
	g->scale = dot / larger(squares[0] + squares[1], splat(1e-9f));
	return (g->scale / unit) * (dot / unit);
}

// An input of so many times the usual importance is worth a grid that passes through its weight.
enum { FAR_MORE = 16 };

// Tries grids that clip more or less of the range, and keeps the one with the least squared error. Those that are much
// too fine or too coarse can only win for the sake of one input.
INLINE grid search_clipping(grid full, vf middle, const float *columns, const float *importance, int inputs, float top, int symmetric) {
	static const float shrinks[] = {1.04f, 1.0f, 0.965f, 0.93f, 0.895f, 0.86f, 0.82f, 0.75f, 0.68f, 0.6f, 0.52f, 1.12f, 1.22f, 1.35f, 1.5f};
	size_t count = 7;
	for (int k = 0; k < inputs; k++) count = importance[k] >= 4 * FAR_MORE ? sizeof shrinks / sizeof *shrinks : count;
	grid best = full;
	vf best_kept = {0};
	for (size_t i = 0; i < count; i++) {
		for (int side = 0; side < (symmetric ? 1 : 2); side++) {
			grid g = {full.scale * shrinks[i], full.zero};
			if (!symmetric) g.zero = between(nearest(top / 2 - middle / g.scale + (side - 0.5f)), splat(0), splat(top));
			vf kept = refit(&g, columns, importance, inputs, top, full.scale);
			vi better = kept > best_kept;
			best = (grid){choose(better, g.scale, best.scale), choose(better, g.zero, best.zero)};
			best_kept = larger(kept, best_kept);
		}
	}
	return best;
}

// With 256 levels clipping gains nothing, but a slightly coarser grid may pass right through the
// weights of the few inputs that matter far more than the rest.
INLINE vf search_alignment(vf finest, const float *columns, const float *importance, int inputs) {
	enum { CANDIDATES = 24 };
	int notable[CK_MAX_GROUP], count = 0;
	float rest = 0;
	for (int k = 0; k < inputs; k++) {
		if (importance[k] >= FAR_MORE) notable[count++] = k;
		else rest += importance[k];
	}
	vf best = finest, least = splat(INFINITY);
	for (int i = 0; count > 0 && i < CANDIDATES; i++) {
		vf scale = (vf)((vu)finest + (i << 16)), inverse = 1.0f / scale, error = splat(rest / 12);
		for (int j = 0; j < count; j++) {
			vf levels = load(columns + notable[j] * CK_PANEL) * inverse, miss = levels - nearest(levels);
			error += miss * miss * importance[notable[j]];
		}
		error *= (scale / finest) * (scale / finest);
		best = choose(error < least, scale, best);
		least = smaller(error, least);
	}
	return best;
}

// inputs is even. Scales are bf16 values, so that a checkpoint can hold them exactly.
static void quantize(float *columns, const float *importance, int inputs, int bits, int symmetric, float *scales, float *zeros) {
	const float top = (1 << bits) - 1, center = 1 << (bits - 1);
	for (int i = 0; i < CK_PANEL; i += LANES, columns += LANES) {
		vf low = {0}, high = {0};
		for (int k = 0; k < inputs; k++) {
			low = smaller(low, load(columns + k * CK_PANEL));
			high = larger(high, load(columns + k * CK_PANEL));
		}
		grid g = {symmetric ? larger(high / (center - 1), low / -center) : high / top - low / top, splat(center)};
		g.scale = (vf)(((vu)larger(g.scale, splat(1e-30f)) + 0xffff) & 0xffff0000);
		if (bits == 8) g.scale = search_alignment(g.scale, columns, importance, inputs);
		if (!symmetric) g.zero = nearest(-low / g.scale);
		if (bits == 4) {
			g = search_clipping(g, 0.5f * low + 0.5f * high, columns, importance, inputs, top, symmetric);
			g.scale = (vf)round_to_bf16(g.scale);
		}
		vf inverse = 1.0f / g.scale;
		for (int k = 0; k < inputs; k++) {
			vf code = nearest_product(load(columns + k * CK_PANEL), inverse) + g.zero;
			store(columns + k * CK_PANEL, between(code, splat(0), splat(top)));
		}
		store(scales + i, g.scale);
		store(zeros + i, g.zero);
	}
}

static void fill_pack(ck_kernels *k) {
	k->all_finite = all_finite;
	k->encode_bf16 = encode_bf16;
	k->encode_codes = encode_codes;
	k->encode_bytes = encode_bytes;
	k->quantize = quantize;
}
