// Element-wise work on one row, and conversions between number types.

static void moments(float sums[2], const float *x, int n, float center) {
	vf sum[2] = {{0}, {0}}, squares[2] = {{0}, {0}};
	for (int i = 0; i < n; i += 2 * LANES) {
		UNROLLED for (int j = 0; j < 2; j++) {
			int at = i + j * LANES;
			if (at >= n) break;
			vf v = load_some(x + at, n - at, center) - center;
			sum[j] += v;
			squares[j] = mul_add(v, v, squares[j]);
		}
	}
	sums[0] = lane_sum(sum[0] + sum[1]);
	sums[1] = lane_sum(squares[0] + squares[1]);
}

static float sum_abs(const float *x, int n) {
	vf sums = {0};
	for (int i = 0; i < n; i += LANES) sums += absolute(load_some(x + i, n - i, 0));
	return lane_sum(sums);
}

static void normalize(float *y, const float *x, int n, float mean, float scale, const float *weight, const float *bias) {
	for (int i = 0; i < n; i += LANES) {
		vf v = (load_some(x + i, n - i, 0) - mean) * scale;
		if (weight) v *= load_some(weight + i, n - i, 0);
		if (bias) v += load_some(bias + i, n - i, 0);
		store_some(y + i, v, n - i);
	}
}

static void rotate(float *restrict y, const float *restrict x, const float *restrict cos_sin, int pairs, int interleaved) {
	const float *cosines = cos_sin, *sines = cos_sin + pairs;
	if (interleaved) {
		for (int i = 0; i < pairs; i++) {
			y[2 * i] = x[2 * i] * cosines[i] - x[2 * i + 1] * sines[i];
			y[2 * i + 1] = x[2 * i + 1] * cosines[i] + x[2 * i] * sines[i];
		}
		return;
	}
	for (int i = 0; i < pairs; i += LANES) {
		int n = pairs - i;
		vf a = load_some(x + i, n, 0), b = load_some(x + pairs + i, n, 0);
		vf c = load_some(cosines + i, n, 0), s = load_some(sines + i, n, 0);
		store_some(y + i, a * c - b * s, n);
		store_some(y + pairs + i, b * c + a * s, n);
	}
}

static void add_scaled(float *y, const float *base, const float *x, int n, float by) {
	for (int i = 0; i < n; i += LANES) {
		vf v = load_some(x + i, n - i, 0) * by;
		store_some(y + i, base ? load_some(base + i, n - i, 0) + v : v, n - i);
	}
}

INLINE vf limited(vf v, float limit) { return smaller(splat(limit), larger(splat(-limit), v)); }

static void clamp(float *y, const float *x, int n, float limit) {
	for (int i = 0; i < n; i += LANES) store_some(y + i, limited(load_some(x + i, n - i, 0), limit), n - i);
}

INLINE vhalf load_some_halves(const char *p, int n) {
	if (n >= LANES) return load_half(p);
	vhalf h = {0};
	memcpy(&h, p, 2 * n);
	return h;
}

static void from_f16(float *y, const void *x, int n) {
	for (int i = 0; i < n; i += LANES) store_some(y + i, f16_to_float(load_some_halves((const char *)x + 2 * i, n - i)), n - i);
}

static void from_bf16(float *y, const void *x, int n) {
	for (int i = 0; i < n; i += LANES) {
		store_some(y + i, (vf)(widen_halves(load_some_halves((const char *)x + 2 * i, n - i)) << 16), n - i);
	}
}

// to_f16 and to_bf16 write whole vectors, with zeros after the n values.
static void to_f16(void *y, const float *x, int n) {
	for (int i = 0; i < n; i += LANES) store_half((char *)y + 2 * i, float_to_f16(load_some(x + i, n - i, 0)));
}

static void to_bf16(void *y, const float *x, int n) {
	for (int i = 0; i < n; i += LANES) store_half((char *)y + 2 * i, narrow_to_halves(round_to_bf16(load_some(x + i, n - i, 0)) >> 16));
}

// n is a multiple of block.
static void to_int8(char *y, ck_block_header *headers, const float *x, int n, int block) {
	for (const float *end = x + n; x < end; x += block, y += block) {
		vf largest = {0}, sums = {0};
		for (int i = 0; i < block; i += LANES) largest = larger(absolute(load(x + i)), largest);
		float max = lane_max(largest), inverse = max > 1e-30f ? 127 / max : 0;
		for (int i = 0; i < block; i += LANES) {
			vf codes = nearest(load(x + i) * inverse);
			sums += codes;
			store_bytes(y + i, truncate_to_int(limited(codes, 127)));
		}
		// A NaN among the activations reaches the output through the scale.
		float sum = lane_sum(sums);
		*headers++ = (ck_block_header){sum == sum ? max / 127 : sum, {sum == sum ? -(int32_t)sum & 0xffff : 0}};
	}
}

static uint32_t read_all(const char *data, size_t bytes) {
	vu sum = {0};
	for (const char *end = data + bytes; data < end; data += 4 * CK_LINE) {
		UNROLLED for (int i = 0; i < 4 * CK_LINE; i += CK_LINE) __builtin_prefetch(data + CK_STREAM_AHEAD + i);
		UNROLLED for (int i = 0; i < 4 * CK_LINE; i += 4 * LANES) sum ^= load_u(data + i);
	}
	uint32_t folded = 0;
	for (int i = 0; i < LANES; i++) folded ^= sum[i];
	return folded;
}

static void fill_rows(ck_kernels *k) {
	k->moments = moments;
	k->sum_abs = sum_abs;
	k->normalize = normalize;
	k->rotate = rotate;
	k->add_scaled = add_scaled;
	k->clamp = clamp;
	k->from_f16 = from_f16;
	k->from_bf16 = from_bf16;
	k->to_f16 = to_f16;
	k->to_bf16 = to_bf16;
	k->to_int8 = to_int8;
	k->read = read_all;
}
