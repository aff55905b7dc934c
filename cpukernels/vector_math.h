// Exponentials and what is built on them: activations and softmax.

#define LOG2_E 1.44269504f

// e^x to about one unit in the last place; exactly 0 below -87.
INLINE vf exponential(vf x) {
	vi vanishes = x < -87.0f;
	x = smaller(splat(88.0f), larger(splat(-87.0f), x));
	vf shifted = mul_add(x, splat(LOG2_E), splat(ROUNDER)), n = shifted - ROUNDER;
	vf r = mul_add(n, splat(2.12194440e-4f), mul_add(n, splat(-0.693359375f), x));
	vf p = mul_add(splat(1.0f / 5040), r, splat(1.0f / 720));
	p = mul_add(p, r, splat(1.0f / 120));
	p = mul_add(p, r, splat(1.0f / 24));
	p = mul_add(p, r, splat(1.0f / 6));
	p = mul_add(p, r, splat(0.5f));
	p = mul_add(p, r, splat(1));
	p = mul_add(p, r, splat(1));
	vf power = (vf)(((vu)shifted + 127) << 23);
	return p * (vf)((vi)power & ~vanishes);
}

// x·sigmoid(of). The bound keeps the quotient clear of denormals, which are slow.
INLINE vf times_sigmoid(vf x, vf of) { return x / (1.0f + exponential(smaller(splat(60.0f), -of))); }
INLINE vf hyperbolic_tangent(vf x) { return times_sigmoid(splat(2), x + x) - 1.0f; }

// x·Φ(x), with erfc by Abramowitz and Stegun 7.1.26 (error below 1.5e-7).
INLINE vf gelu(vf x) {
	vf z = absolute(x) * 0.70710678f, t = 1.0f / mul_add(z, splat(0.3275911f), splat(1));
	vf p = mul_add(t, splat(1.061405429f), splat(-1.453152027f));
	p = mul_add(p, t, splat(1.421413741f));
	p = mul_add(p, t, splat(-0.284496736f));
	p = mul_add(p, t, splat(0.254829592f));
	vf tail = 0.5f * p * t * exponential(larger(splat(-60.0f), -z * z));
	return x * choose(x < 0.0f, tail, 1.0f - tail);
}

INLINE vf activation(vf x, int fn) {
	switch (fn) {
	case CK_SILU: return times_sigmoid(x, x);
	case CK_GELU: return gelu(x);
	case CK_GELU_TANH: return times_sigmoid(x, x * mul_add(x * x, splat(0.0713548163f), splat(1.59576912f)));
	case CK_QUICK_GELU: return times_sigmoid(x, x * 1.702f);
	case CK_RELU: return larger(splat(0), x);
	case CK_RELU_SQUARED: return larger(splat(0), x) * larger(splat(0), x);
	case CK_TANH: return hyperbolic_tangent(x);
	case CK_SIGMOID: return times_sigmoid(splat(1), x);
	default: return x;
	}
}

static void activate(float *y, const float *x, const float *times, int n, int fn) {
	int i = 0;
	for (; i + LANES <= n; i += LANES) {
		vf value = activation(load(x + i), fn);
		store(y + i, times ? value * load(times + i) : value);
	}
	if (i < n) {
		float tail[LANES], tail_times[LANES];
		store(tail, load_some(x + i, n - i, 0));
		store(tail_times, times ? load_some(times + i, n - i, 0) : splat(1));
		activate(tail, tail, tail_times, LANES, fn);
		memcpy(y + i, tail, (n - i) * sizeof(float));
	}
}

static void activate_limited(float *y, const float *gate, const float *up, int n, int fn, float limit) {
	for (int i = 0; i < n; i += LANES) {
		const vf times = smaller(splat(limit), larger(splat(-limit), load_some(up + i, n - i, 0))) + 1.0f;
		store_some(y + i, activation(smaller(splat(limit), load_some(gate + i, n - i, 0)), fn) * times, n - i);
	}
}

static float maximum(const float *x, int n) {
	vf best = splat(-INFINITY);
	int i = 0;
	for (; i + LANES <= n; i += LANES) best = larger(load(x + i), best);
	if (i < n) best = larger(load_some(x + i, n - i, -INFINITY), best);
	return lane_max(best);
}

static float sum_exp(const float *x, int n, float minus) {
	// Short runs are summed alone, so that a large term does not swallow the many small ones.
	double total = 0;
	for (int from = 0; from < n; from += 32 * LANES) {
		vf sums = {0};
		for (int i = from; i < ck_min(n, from + 32 * LANES); i += LANES) sums += exponential(load_some(x + i, n - i, -INFINITY) - minus);
		total += lane_sum(sums);
	}
	return (float)total;
}

static void weigh(float *y, const float *x, int n, float minus, float by) {
	for (int i = 0; i < n; i += LANES) store_some(y + i, exponential((load_some(x + i, n - i, minus) - minus) * by), n - i);
}

static ck_tally tally(const float *scores, const float *weights, int n, float pivot) {
	enum { RUN = 32 * LANES }; // as in sum_exp
	ck_tally t = {0};
	vi above = {0}, equal = {0};
	int i = 0;
	for (; i + RUN <= n; i += RUN) {
		vf sums[2] = {{0}, {0}};
		UNROLLED for (int at = 0; at < RUN; at += LANES) {
			const vf x = load(scores + i + at);
			above -= x > pivot, equal -= x == pivot;
			if (weights) sums[at / LANES % 2] += (vf)((vi)load(weights + i + at) & (x > pivot));
		}
		t.weight_above += lane_sum(sums[0] + sums[1]);
	}
	for (int lane = 0; lane < LANES; lane++) t.above += above[lane], t.equal += equal[lane];
	for (; i < n; i++) {
		t.above += scores[i] > pivot, t.equal += scores[i] == pivot;
		if (weights && scores[i] > pivot) t.weight_above += weights[i];
	}
	return t;
}

static int list_between(int32_t *indices, const float *scores, int n, float low, float high) {
	int count = 0, i = 0;
	for (; i + 64 <= n; i += 64) {
		uint64_t bits = 0;
		UNROLLED for (int at = 0; at < 64; at += LANES) bits |= lane_bits((load(scores + i + at) > low) & ~(load(scores + i + at) >= high)) << at;
		for (; bits; bits &= bits - 1) indices[count++] = i + __builtin_ctzll(bits);
	}
	for (; i < n; i++) {
		if (scores[i] > low && !(scores[i] >= high)) indices[count++] = i;
	}
	return count;
}

// 2^x for x up to 0, within 2e-7. It is exactly 0 below -80, where a weight changes no sum
// and its products would be denormal.
INLINE vf weight_of(vf x) {
	vf shifted = x + ROUNDER, r = x - (shifted - ROUNDER);
	vf p = mul_add(splat(0.00132647271f), r, splat(0.00967151286f));
	p = mul_add(p, r, splat(0.0555073375f));
	p = mul_add(p, r, splat(0.240222421f));
	p = mul_add(p, r, splat(0.693146978f));
	p = mul_add(p, r, splat(1));
	return (vf)(((vu)p + ((vu)shifted << 23)) & ~(vu)(x < -80.0f));
}

// Applies all that is not a plain scale to a vector of scores, whose first key is `distance` after the query.
INLINE vf adjusted(const ck_softmax *s, const ck_softmax_row *row, vf score, int distance) {
	const vi distances = lane_numbers() + distance;
	score *= s->scale;
	if (s->soft_cap != 0) score = hyperbolic_tangent(score / s->soft_cap) * s->soft_cap;
	if (s->coarse_slopes) {
		vf key = (vf)round_to_bf16(to_float(distances + row->position));
		score += (vf)round_to_bf16(key * (vf)round_to_bf16(splat(row->slope))) * s->scale;
	} else {
		score = mul_add(to_float(distances), splat(row->slope), score);
	}
	return choose((distances <= 0) & (distances > -s->window), score, splat(-INFINITY));
}

static void softmax(const ck_softmax *s, ck_softmax_row *state, float *scores, float *out, int rows, int first_key) {
	enum { VECTORS = CK_PANEL / LANES };
	for (ck_softmax_row *row = state; row < state + rows; row++, scores += CK_PANEL, out += s->stride) {
		const int distance = first_key - row->position;
		float scale = s->scale;
		if (distance + CK_PANEL > 1 || distance <= -s->window || row->slope != 0 || s->soft_cap != 0 || scale <= 0) {
			for (int i = 0; i < CK_PANEL; i += LANES) store(scores + i, adjusted(s, row, load(scores + i), distance + i));
			scale = 1;
		}
		vf best = splat(-INFINITY), sums = load(row->sums);
		UNROLLED for (int v = 0; v < VECTORS; v++) best = larger(load(scores + v * LANES), best);
		const float max = lane_max(best) * scale;
		if (row->max == CK_NO_SCORE && max > row->max) {
			row->max = max; // there is nothing to rescale yet
		} else if (max > row->max) {
			const vf rescale = weight_of(splat((row->max - max) * LOG2_E));
			for (int i = 0; i < s->width; i += LANES) store(out + i, load(out + i) * rescale);
			sums *= rescale;
			row->max = max;
		}
		const vf minus_max = splat(-row->max);
		UNROLLED for (int v = 0; v < VECTORS; v++) {
			vf weight = weight_of((load(scores + v * LANES) * scale + minus_max) * LOG2_E);
			store(scores + v * LANES, weight);
			sums += weight;
		}
		store(row->sums, sums);
	}
}

// A partial result without a score changes nothing, and the first with one is taken over exactly.
static void merge(float *total, const float *partial, int width) {
	const float max = partial[width] > total[width] ? partial[width] : total[width];
	const vf kept = weight_of(splat((total[width] - max) * LOG2_E)), added = weight_of(splat((partial[width] - max) * LOG2_E));
	for (int i = 0; i < width; i += LANES) store(total + i, mul_add(load(total + i), kept, load(partial + i) * added));
	total[width] = max;
	total[width + 1] = total[width + 1] * kept[0] + partial[width + 1] * added[0];
}

static void fill_math(ck_kernels *k) {
	k->activate = activate;
	k->activate_limited = activate_limited;
	k->max = maximum;
	k->sum_exp = sum_exp;
	k->weigh = weigh;
	k->tally = tally;
	k->list_between = list_between;
	k->softmax = softmax;
	k->merge = merge;
}
