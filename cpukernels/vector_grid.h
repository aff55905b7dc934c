// Choosing the grid on which a group of weights is quantized, for a vector of outputs at a time.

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

INLINE vf squared_error(grid g, const float *columns, const float *importance, int inputs, float top, vf unit) {
	vf inverse = 1.0f / g.scale, low = -g.zero, high = top - g.zero, sums[2] = {{0}, {0}};
	for (int k = 0; k < inputs; k += 2) {
		UNROLLED for (int j = 0; j < 2; j++) {
			vf levels = load(columns + (k + j) * CK_PANEL) * inverse, miss = levels - between(nearest(levels), low, high);
			sums[j] = mul_add(miss * importance[k + j], miss, sums[j]);
		}
	}
	return (sums[0] + sums[1]) * (g.scale / unit) * (g.scale / unit);
}

// Returns the nearest scales that can be stored: those of some windows, or else bf16 values.
INLINE vf storable(vf scale, const uint16_t *windows) {
	if (!windows) return (vf)round_to_bf16(larger(scale, splat(1e-30f)));
	const vu window = widen_halves(load_half((const char *)windows)), least = window >> 2 << CK_WINDOW_SHIFT;
	const vu step = splat_u(1 << CK_WINDOW_SHIFT) << (window & 3);
	return (vf)(((vu)between(scale, (vf)least, (vf)(least + 255 * step)) + step / 2) & -step);
}

// Judges each grid as it would be stored. If one input matters far more than usual, it also tries to put that one's
// weight on each of the levels.
INLINE grid search_thoroughly(grid full, vf middle, const float *columns, const float *importance, int inputs, float top, ck_grid_rules rules) {
	enum { SHRINKS = 10 };
	int chief = 0;
	for (int k = 0; k < inputs; k++) chief = importance[k] > importance[chief] ? k : chief;
	const vf weight = load(columns + chief * CK_PANEL), size = larger(weight, -weight);
	const int levels = importance[chief] >= FAR_MORE / 2 ? top : 0;
	const vf unit = storable(full.scale, rules.windows);
	grid best = full;
	vf least = splat(INFINITY);
	for (int i = -SHRINKS; i < levels; i++) {
		for (int side = 0; side < (rules.symmetric ? 1 : 2); side++) {
			grid g = {storable(i < 0 ? full.scale * (1.12f + 0.033f * i) : size / (float)(i + 1), rules.windows), full.zero};
			if (!rules.symmetric) {
				const vf level = i < 0 ? splat(0) : between(nearest(weight / g.scale), splat(-top), splat(top));
				g.zero = between(nearest(top / 2 - middle / g.scale + (side - 0.5f)), larger(splat(0), -level), smaller(splat(top), top - level));
			}
			refit(&g, columns, importance, inputs, top, unit);
			g.scale = storable(g.scale, rules.windows);
			const vf error = squared_error(g, columns, importance, inputs, top, unit);
			best = (grid){choose(error < least, g.scale, best.scale), choose(error < least, g.zero, best.zero)};
			least = choose(error < least, error, least);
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
static void quantize(float *columns, const float *importance, int inputs, ck_grid_rules rules, float *scales, float *zeros) {
	const int bits = rules.bits, symmetric = rules.symmetric;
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
			const vf middle = 0.5f * low + 0.5f * high;
			if (rules.thorough) g = search_thoroughly(g, middle, columns, importance, inputs, top, rules);
			else g = search_clipping(g, middle, columns, importance, inputs, top, symmetric);
			g.scale = storable(g.scale, rules.windows);
		}
		vf inverse = 1.0f / g.scale;
		for (int k = 0; k < inputs; k++) {
			vf code = nearest_product(load(columns + k * CK_PANEL), inverse) + g.zero;
			store(columns + k * CK_PANEL, between(code, splat(0), splat(top)));
		}
		store(scales + i, g.scale);
		store(zeros + i, g.zero);
		if (rules.windows) rules.windows += LANES;
	}
}
