// Exponentials and what is built on them: activations and softmax.

// e^x to about one unit in the last place; exactly 0 below -87.
INLINE vf exponential(vf x) {
	vi vanishes = x < -87.0f;
	x = smaller(splat(88.0f), larger(splat(-87.0f), x));
	vf shifted = mul_add(x, splat(1.44269504f), splat(ROUNDER)), n = shifted - ROUNDER;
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

static float maximum(const float *x, int n) {
	vf best = splat(-INFINITY);
	for (int i = 0; i < n; i += LANES) best = larger(load_some(x + i, n - i, -INFINITY), best);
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

static void softmax(const ck_softmax *s, ck_softmax_row *state, float *scores, float *out, int rows, int first_key) {
	enum { VECTORS = CK_PANEL / LANES };
	float rescale[16] = {0};
	for (int r = 0; r < rows; r++) {
		ck_softmax_row *row = state + r;
		int nearest_key = first_key + CK_PANEL - 1 - row->position, farthest_key = first_key - row->position;
		int plain = nearest_key <= 0 && farthest_key > -s->window && row->slope == 0;
		vf best = splat(row->max);
		UNROLLED for (int v = 0; v < VECTORS; v++) {
			vf score = load(scores + r * CK_PANEL + v * LANES) * s->scale;
			if (s->soft_cap != 0) score = hyperbolic_tangent(score / s->soft_cap) * s->soft_cap;
			if (!plain) {
				vi distance = lane_numbers() + (farthest_key + v * LANES);
				if (s->coarse_slopes) {
					vf key = (vf)round_to_bf16(to_float(distance + row->position));
					score += (vf)round_to_bf16(key * (vf)round_to_bf16(splat(row->slope))) * s->scale;
				} else {
					score = mul_add(to_float(distance), splat(row->slope), score);
				}
				score = choose((distance <= 0) & (distance > -s->window), score, splat(-INFINITY));
			}
			store(scores + r * CK_PANEL + v * LANES, score);
			best = larger(score, best);
		}
		float max = lane_max(best);
		rescale[r] = row->max - max;
		row->max = max;
	}
	for (int r = 0; r < rows; r += LANES) store(rescale + r, exponential(load(rescale + r)));
	for (int r = 0; r < rows; r++) {
		vf sums = load(state[r].sums) * rescale[r], max = splat(state[r].max);
		UNROLLED for (int v = 0; v < VECTORS; v++) {
			// A weight below e^-60 changes no sum, and its products would be denormal.
			vf below = load(scores + r * CK_PANEL + v * LANES) - max;
			vf weight = (vf)((vi)exponential(below) & ~(below < -60.0f));
			store(scores + r * CK_PANEL + v * LANES, weight);
			sums += weight;
		}
		store(state[r].sums, sums);
		float *sum = out + r * s->width;
		for (int i = 0; i < s->width; i += LANES) store(sum + i, load(sum + i) * rescale[r]);
	}
}

static void fill_math(ck_kernels *k) {
	k->activate = activate;
	k->max = maximum;
	k->sum_exp = sum_exp;
	k->softmax = softmax;
}
