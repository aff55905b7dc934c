// Causal attention over a paged cache. For each KV head, a page has keys as [feature][token] and then
// values as [token][padded feature], so a warp reads both in whole lines, two numbers a lane.
// Latent attention has only keys, whose first features are the values.

struct cache_f32 {
	typedef float number;
	DEVICE number stored(float x) { return x; }
	DEVICE float loaded(number x) { return x; }
	DEVICE float2 pair_at(const number *from) { return *(const float2 *)from; }
};

struct cache_f16 {
	typedef unsigned short number;
	// What is too large becomes NaN, so that no token which sees it has a result.
	DEVICE number stored(float x) { return x > -65520 && x < 65520 ? to_half(x) : 0x7e00; }
	DEVICE float loaded(number x) { return from_half(x); }
	DEVICE float2 pair_at(const number *from) {
		const unsigned pair = *(const unsigned *)from;
		return make_float2(from_half(pair), from_half(pair >> 16));
	}
};

template <class C> DEVICE typename C::number *keys_of(const attention_arguments &a, const span &s, int page, int kv_head) {
	return (typename C::number *)(a.pages[s.pages + page] + a.page_offset) + kv_head * (a.head_size + (a.rest ? a.rest : a.padded_head_size)) * PAGE;
}

// Returns a feature of a query or a key.
DEVICE float feature_of(const attention_arguments &a, const rows &heads, const rows &rests, int row, int head, int feature) {
	return feature < a.head_size ? row_of(heads, row)[head * a.head_size + feature] : row_of(rests, row)[head * a.rest + feature - a.head_size];
}

// A block takes one KV head of one span.
template <class C> DEVICE void store(const attention_arguments &a) {
	const span s = a.spans[blockIdx.y];
	const int key_size = a.head_size + a.rest;
	for (int i = threadIdx.x; i < s.count * key_size; i += blockDim.x) {
		const int token = i / key_size, feature = i % key_size, slot = (s.position + token) % PAGE;
		typename C::number *keys = keys_of<C>(a, s, (s.position + token) / PAGE, blockIdx.x);
		keys[feature * PAGE + slot] = C::stored(feature_of(a, a.k, a.key_rests, s.row + token, blockIdx.x, feature));
		if (!a.rest) keys[a.head_size * PAGE + slot * a.padded_head_size + feature] = C::stored(row_of(a.v, s.row + token)[blockIdx.x * a.head_size + feature]);
	}
}

// Below every score, and finite so that its difference from itself is 0.
#define NO_SCORE (-1e30f)

DEVICE float rounded_to_bf16(float x) {
	const unsigned bits = __float_as_uint(x);
	return __uint_as_float((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

DEVICE bool sees(const attention_arguments &a, int position, int key) { return key <= position && position - key < a.window; }

DEVICE float score_of(const attention_arguments &a, float dot, float slope, int position, int key) {
	if (!sees(a, position, key)) return NO_SCORE;
	float score = dot * a.scale;
	if (a.soft_cap != 0) score = tanhf(score / a.soft_cap) * a.soft_cap;
	if (a.coarse_slopes) return score + rounded_to_bf16(rounded_to_bf16(key) * rounded_to_bf16(slope)) * a.scale;
	return fmaf(key - position, slope, score);
}

DEVICE float *partial_of(const attention_arguments &a, int row, int head, int split) {
	return a.partials + (long long)((row * a.heads + head) * a.splits + split) * (a.head_size + 2);
}

// Merges running softmaxes, each of size + 2 floats, and returns one unscaled output. totals gets the
// largest score and the sum of the weights.
DEVICE float merged(const float *partials, int count, int size, int feature, float2 &totals) {
	float output = 0;
	totals = make_float2(NO_SCORE, 0);
	for (int i = 0; i < count; i++) totals.x = fmaxf(totals.x, partials[i * (size + 2) + size]);
	for (int i = 0; i < count; i++, partials += size + 2) {
		const float share = expf(partials[size] - totals.x);
		output = fmaf(partials[feature], share, output);
		totals.y = fmaf(partials[size + 1], share, totals.y);
	}
	return output;
}

DEVICE float finished(const attention_arguments &a, int head, float output, float2 totals) {
	return output / (totals.y + (a.sinks ? expf(a.sinks[head] - totals.x) : 0));
}

// A block takes one head of one span of up to ROWS tokens, and each warp some pages. A page's warp
// follows from its number, so with one split a token has the same bits in any step.
template <class C, int ROWS, int SIZE> DEVICE void attend(const attention_arguments &a) {
	__shared__ float queries[ROWS][SIZE + MAX_REST], weights[ATTENTION_WARPS][ROWS][PAGE], outputs[ROWS][ATTENTION_WARPS][SIZE + 2];
	const span s = a.spans[blockIdx.y];
	const int head = blockIdx.x, kv_head = (a.first_head + head) / a.group - a.first_head / a.group;
	const int warp = threadIdx.x / WARP, pair = threadIdx.x % WARP * 2;
	const int first_key = max(s.position - a.window + 1, 0), end_key = s.position + s.count;
	const float slope = a.slopes ? a.slopes[head] : 0;

	float largest[ROWS], total[ROWS];
	UNROLLED for (int r = 0; r < ROWS; r++) {
		largest[r] = NO_SCORE, total[r] = 0;
		for (int i = threadIdx.x; i < a.head_size + a.rest; i += blockDim.x) queries[r][i] = r < s.count ? feature_of(a, a.q, a.query_rests, s.row + r, head, i) : 0;
		for (int i = pair; i < a.head_size; i += 2 * WARP) outputs[r][warp][i] = outputs[r][warp][i + 1] = 0;
	}
	__syncthreads();

	for (int page = blockIdx.z * ATTENTION_WARPS + warp; page * PAGE < end_key; page += a.splits * ATTENTION_WARPS) {
		if ((page + 1) * PAGE <= first_key) continue;
		const typename C::number *keys = keys_of<C>(a, s, page, kv_head), *values = keys + a.head_size * PAGE;
		const int key = page * PAGE + pair, filled = min(end_key - page * PAGE, PAGE);

		float2 dots[ROWS] = {};
		if (pair < filled) {
			_Pragma("unroll 8") for (int i = 0; i < a.head_size + a.rest; i++) {
				const float2 k = C::pair_at(keys + i * PAGE + pair);
				UNROLLED for (int r = 0; r < ROWS; r++) dots[r].x = fmaf(queries[r][i], k.x, dots[r].x), dots[r].y = fmaf(queries[r][i], k.y, dots[r].y);
			}
		}
		float rescale[ROWS];
		UNROLLED for (int r = 0; r < ROWS; r++) {
			const int position = s.position + min(r, s.count - 1);
			const float even = score_of(a, dots[r].x, slope, position, key), odd = score_of(a, dots[r].y, slope, position, key + 1);
			const float peak = fmaxf(largest[r], warp_max(fmaxf(even, odd)));
			const float2 weight = make_float2(even == NO_SCORE ? 0 : expf(even - peak), odd == NO_SCORE ? 0 : expf(odd - peak));
			rescale[r] = expf(largest[r] - peak), largest[r] = peak;
			total[r] = fmaf(total[r], rescale[r], weight.x + weight.y);
			weights[warp][r][pair] = weight.x, weights[warp][r][pair + 1] = weight.y;
		}
		__syncwarp();

		for (int i = pair; i < a.head_size; i += 2 * WARP) {
			float2 sums[ROWS];
			UNROLLED for (int r = 0; r < ROWS; r++) sums[r] = make_float2(outputs[r][warp][i] * rescale[r], outputs[r][warp][i + 1] * rescale[r]);
			_Pragma("unroll 8") for (int slot = 0; slot < filled; slot++) {
				const typename C::number *latent = keys + i * PAGE + slot;
				const float2 v = a.rest ? make_float2(C::loaded(latent[0]), C::loaded(latent[PAGE])) : C::pair_at(values + slot * a.padded_head_size + i);
				UNROLLED for (int r = 0; r < ROWS; r++) sums[r].x = fmaf(weights[warp][r][slot], v.x, sums[r].x), sums[r].y = fmaf(weights[warp][r][slot], v.y, sums[r].y);
			}
			UNROLLED for (int r = 0; r < ROWS; r++) outputs[r][warp][i] = sums[r].x, outputs[r][warp][i + 1] = sums[r].y;
		}
		__syncwarp(); // the next page overwrites the weights
	}
	UNROLLED for (int r = 0; r < ROWS; r++) {
		const float sum = warp_sum(total[r]);
		if (pair == 0) outputs[r][warp][SIZE] = largest[r], outputs[r][warp][SIZE + 1] = sum;
	}
	__syncthreads();

	for (int at = threadIdx.x; at < s.count * a.head_size; at += blockDim.x) {
		const int r = at / a.head_size, i = at % a.head_size;
		float2 totals;
		const float output = merged((const float *)outputs[r], ATTENTION_WARPS, SIZE, i, totals);
		if (a.splits == 1) {
			row_of(a.y, s.row + r)[head * a.head_size + i] = finished(a, head, output, totals);
			continue;
		}
		float *partial = partial_of(a, s.row + r, head, blockIdx.z);
		partial[i] = output;
		if (i == 0) partial[a.head_size] = totals.x, partial[a.head_size + 1] = totals.y;
	}
}

// A block takes one head of one row.
KERNEL(merge_splits, attention_arguments) {
	for (int i = threadIdx.x; i < a.head_size; i += blockDim.x) {
		float2 totals;
		const float output = merged(partial_of(a, blockIdx.y, blockIdx.x, 0), a.splits, a.head_size, i, totals);
		row_of(a.y, blockIdx.y)[blockIdx.x * a.head_size + i] = finished(a, blockIdx.x, output, totals);
	}
}

#define CACHE_KERNELS(F) \
	KERNEL(store_##F, attention_arguments) { store<cache_##F>(a); } \
	KERNEL(attend_one_##F, attention_arguments) { attend<cache_##F, 1, NARROW_HEAD>(a); } \
	KERNEL(attend_##F, attention_arguments) { attend<cache_##F, SPAN_ROWS, NARROW_HEAD>(a); } \
	KERNEL(attend_one_wide_##F, attention_arguments) { attend<cache_##F, 1, WIDE_HEAD>(a); } \
	KERNEL(attend_wide_##F, attention_arguments) { attend<cache_##F, SPAN_ROWS, WIDE_HEAD>(a); }

CACHE_KERNELS(f32)
CACHE_KERNELS(f16)
