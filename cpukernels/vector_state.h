// What recurrent layers do to their state.

static void convolve(float *y, const float *const *inputs, const float *weights, size_t stride, const float *bias, int taps, int n) {
	for (int i = 0; i < n; i += LANES) {
		vf sum = bias ? load_some(bias + i, n - i, 0) : (vf){0};
		for (int tap = 0; tap < taps; tap++) sum = mul_add(load_some(inputs[tap] + i, n - i, 0), load_some(weights + tap * stride + i, n - i, 0), sum);
		store_some(y + i, sum, n - i);
	}
}

enum { SCAN_VECTORS = 2 };

// One pass over the state updates it, reads it with the query, and recalls from it with the next key.
// The first token's own pass recalls in the same order, so a token's bits do not depend on its step.
INLINE void scan_columns(const ck_scan *s, int first, int recalls) {
	const int size = s->key_size * CK_STATE_STRIP;
	const float *before = s->before + first;
	float *after = s->after + first;
	vf recalled[SCAN_VECTORS] = {{0}};
	for (int i = 0; recalls && i < s->key_size; i++) {
		UNROLLED for (int v = 0; v < SCAN_VECTORS; v++) recalled[v] = mul_add(load(before + i * CK_STATE_STRIP + v * LANES), splat(s->key[i]), recalled[v]);
	}
	for (int t = 0; t < s->tokens; t++, before = after) {
		const int following = ck_min(t + 1, s->tokens - 1);
		const float *query = s->query + t * s->query_stride, *key = s->key + t * s->key_stride, *next_key = s->key + following * s->key_stride;
		const ck_gates g = s->gates[t];
		const vf decay = splat(g.decay);
		vf values[SCAN_VECTORS], update[SCAN_VECTORS], read[SCAN_VECTORS];
		UNROLLED for (int v = 0; v < SCAN_VECTORS; v++) {
			const int at = first + v * LANES;
			values[v] = at < s->columns ? load_some(s->value + t * s->value_stride + at, s->columns - at, 0) : (vf){0};
			update[v] = (recalls ? values[v] - recalled[v] * g.recall : values[v]) * g.gain;
			read[v] = recalled[v] = (vf){0};
		}
		__builtin_prefetch(s->value + following * s->value_stride + first);
		// The first token's pass fetches the next strip, and the others the next query.
		const char *ahead = t == 0 ? (const char *)(before + size) : (const char *)(s->query + following * s->query_stride);
		const size_t ahead_stride = t == 0 ? CK_STATE_STRIP * sizeof(float) : sizeof(float);
		for (int i = 0, n = s->key_size; i < n; i++, ahead += ahead_stride) {
			const vf k = splat(key[i]), q = splat(query[i]), next = splat(next_key[i]);
			UNROLLED for (int line = 0; line < SCAN_VECTORS * LANES * 4; line += CK_LINE) __builtin_prefetch(ahead + line);
			UNROLLED for (int v = 0; v < SCAN_VECTORS; v++) {
				const vf state = mul_add(load(before + i * CK_STATE_STRIP + v * LANES), decay, k * update[v]);
				store(after + i * CK_STATE_STRIP + v * LANES, state);
				read[v] = mul_add(state, q, read[v]);
				if (recalls) recalled[v] = mul_add(state, next, recalled[v]);
			}
		}
		UNROLLED for (int v = 0; v < SCAN_VECTORS; v++) {
			const int at = first + v * LANES;
			if (at < s->columns) store_some(s->y + t * s->y_stride + at, read[v] * g.reading + values[v] * s->skip, s->columns - at);
		}
	}
}

static void scan(const ck_scan *s) {
	for (int first = 0; first < s->columns; first += SCAN_VECTORS * LANES) {
		if (s->recalls) scan_columns(s, first, 1);
		else scan_columns(s, first, 0);
	}
}

static void fill_state(ck_kernels *k) {
	k->convolve = convolve;
	k->scan = scan;
}
