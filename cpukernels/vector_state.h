// What recurrent layers do to their state.

static void convolve(float *y, const float *const *inputs, const float *weights, size_t stride, const float *bias, int taps, int n) {
	for (int i = 0; i < n; i += LANES) {
		vf sum = bias ? load_some(bias + i, n - i, 0) : (vf){0};
		for (int tap = 0; tap < taps; tap++) sum = mul_add(load_some(inputs[tap] + i, n - i, 0), load_some(weights + tap * stride + i, n - i, 0), sum);
		store_some(y + i, sum, n - i);
	}
}

// Each vector of columns takes three registers.
enum { SCAN_VECTORS = LANES == 16 ? 4 : 2, LINE_FLOATS = CK_LINE / sizeof(float) };

// One pass over the state updates it, reads it with the query, and recalls from it with the next key.
// The first token's own pass recalls in the same order, so a token's bits do not depend on its step.
INLINE void scan_columns(const ck_scan *s, int first, int vectors, int recalls) {
	const int size = s->key_size;
	const size_t strip = (size_t)size * CK_STATE_STRIP, start = first / CK_STATE_STRIP * strip + first % CK_STATE_STRIP;
#define PLACE(v) ((v) * LANES / CK_STATE_STRIP * strip + (v) * LANES % CK_STATE_STRIP)
	const float *before = s->before + start;
	vf recalled[SCAN_VECTORS] = {{0}};
	for (int i = 0; i < size; i++) {
		UNROLLED for (int v = 0; v < vectors; v++) {
			const float *state = before + i * CK_STATE_STRIP + PLACE(v);
			if (v * LANES % LINE_FLOATS == 0) __builtin_prefetch(state + (recalls ? CK_STREAM_AHEAD / 2 / sizeof(float) : 0));
			if (recalls) recalled[v] = mul_add(load(state), splat(s->key[i]), recalled[v]);
		}
	}
	for (int t = 0; t < s->tokens; t++, before = s->after + start) {
		const int following = ck_min(t + 1, s->tokens - 1), later = ck_min(t + 2, s->tokens - 1);
		const float *query = s->query + t * s->query_stride, *key = s->key + t * s->key_stride, *next_key = s->key + following * s->key_stride;
		const float *value = s->value + t * s->value_stride + first;
		const ck_gates g = s->gates[t];
		const vf decay = splat(g.decay);
		vf update[SCAN_VECTORS], read[SCAN_VECTORS];
		UNROLLED for (int v = 0; v < vectors; v++) {
			const vf x = load_some(value + v * LANES, ck_max(s->columns - first - v * LANES, 0), 0);
			update[v] = (recalls ? x - recalled[v] * g.recall : x) * g.gain;
			read[v] = recalled[v] = (vf){0};
			__builtin_prefetch(s->value + later * s->value_stride + first + v * LANES);
			__builtin_prefetch(s->y + later * s->y_stride + first + v * LANES, 1);
		}
		const float *from = before;
		float *to = s->after + start;
		for (int line = 0; line < size; line += LINE_FLOATS) {
			__builtin_prefetch(s->query + following * s->query_stride + line);
			__builtin_prefetch(s->key + later * s->key_stride + line);
			for (int i = line, end = ck_min(line + LINE_FLOATS, size); i < end; i++, from += CK_STATE_STRIP, to += CK_STATE_STRIP) {
				const vf k = splat(key[i]), q = splat(query[i]), next = splat(next_key[i]);
				vf state[SCAN_VECTORS];
				UNROLLED for (int v = 0; v < vectors; v++) state[v] = mul_add(load(from + PLACE(v)), decay, k * update[v]);
				UNROLLED for (int v = 0; v < vectors; v++) {
					store(to + PLACE(v), state[v]);
					read[v] = mul_add(state[v], q, read[v]);
					if (recalls) recalled[v] = mul_add(state[v], next, recalled[v]);
				}
			}
		}
		UNROLLED for (int v = 0; v < vectors; v++) {
			const int n = ck_max(s->columns - first - v * LANES, 0);
			store_some(s->y + t * s->y_stride + first + v * LANES, read[v] * g.reading + load_some(value + v * LANES, n, 0) * s->skip, n);
		}
	}
#undef PLACE
}

static void scan(const ck_scan *s) {
	for (int first = 0, vectors; first < s->columns; first += vectors * LANES) {
		vectors = s->columns - first > 2 * LANES ? SCAN_VECTORS : 2;
		if (vectors > 2 && s->recalls) scan_columns(s, first, SCAN_VECTORS, 1);
		else if (vectors > 2) scan_columns(s, first, SCAN_VECTORS, 0);
		else if (s->recalls) scan_columns(s, first, 2, 1);
		else scan_columns(s, first, 2, 0);
	}
}

static void fill_state(ck_kernels *k) {
	k->convolve = convolve;
	k->scan = scan;
}
