// Work on rows of activations. The grid's y is the row.

// Sets y to other + by·x. Either may be left out.
KERNEL(add, elementwise_arguments) {
	const int i = column();
	if (i >= a.width) return;
	const float x = a.x.data ? row_of(a.x, blockIdx.y)[i] * a.by : 0;
	row_of(a.y, blockIdx.y)[i] = a.other.data ? row_of(a.other, blockIdx.y)[i] + x : x;
}

KERNEL(add_to_rows, scatter_arguments) {
	const int i = column();
	if (i < a.width) row_of(a.y, a.to[blockIdx.y])[i] += row_of(a.x, blockIdx.y)[i] * a.by[blockIdx.y];
}

KERNEL(clamp, elementwise_arguments) {
	const int i = column();
	if (i < a.width) row_of(a.y, blockIdx.y)[i] = limited(row_of(a.x, blockIdx.y)[i], a.by);
}

DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

DEVICE float activation(float x, int fn) {
	switch (fn) {
	case SILU: return x * sigmoid(x);
	case GELU: return 0.5f * x * (1 + erff(x * 0.70710678f));
	case GELU_TANH: return 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
	case QUICK_GELU: return x * sigmoid(1.702f * x);
	case RELU: return x < 0 ? 0 : x;
	case RELU_SQUARED: return x < 0 ? 0 : x * x;
	case TANH: return tanhf(x);
	case SIGMOID: return sigmoid(x);
	default: return x;
	}
}

KERNEL(amplify, amplify_arguments) {
	const int i = column();
	if (i < a.width) row_of(a.y, blockIdx.y)[i] = row_of(a.x, blockIdx.y)[i] * row_of(a.factors, blockIdx.y)[a.single ? 0 : i];
}

// Sets y to fn(x)·other. A `by` above 0 is the limit of code.Activate.
KERNEL(activate, elementwise_arguments) {
	const int i = column();
	if (i >= a.width) return;
	const float x = row_of(a.x, blockIdx.y)[i], times = a.other.data ? row_of(a.other, blockIdx.y)[i] : 1;
	row_of(a.y, blockIdx.y)[i] = a.by > 0 ? activation(x > a.by ? a.by : x, a.fn) * (1 + limited(times, a.by)) : activation(x, a.fn) * times;
}

KERNEL(rotate, rotate_arguments) {
	const int i = column(), in_head = i % a.head_size;
	if (i >= a.width) return;
	const float *x = row_of(a.x, blockIdx.y), *angles = row_of(a.angles, blockIdx.y);
	float y = x[i];
	if (in_head < 2 * a.pairs) {
		const int pair = a.interleaved ? in_head / 2 : in_head % a.pairs, distance = a.interleaved ? 1 : a.pairs;
		const bool second = a.interleaved ? in_head % 2 : in_head >= a.pairs;
		y = y * angles[pair] + (second ? x[i - distance] : -x[i + distance]) * angles[a.pairs + pair];
	}
	row_of(a.y, blockIdx.y)[i] = y;
}

DEVICE float sum_of(const float *x, int n) {
	float sum = 0;
	for (int i = threadIdx.x; i < n; i += THREADS) sum += x[i];
	return block_sum(sum);
}

DEVICE float squares_about(float center, const float *x, int n) {
	float sum = 0;
	for (int i = threadIdx.x; i < n; i += THREADS) sum = fmaf(x[i] - center, x[i] - center, sum);
	return block_sum(sum);
}

// Sets totals to the sum and the sum of squares of the first unit of x.
KERNEL(moments, norm_arguments) {
	const float *x = row_of(a.x, blockIdx.y), sum = sum_of(x, a.unit), squares = squares_about(0, x, a.unit);
	if (threadIdx.x < 2) row_of(a.totals, blockIdx.y)[threadIdx.x] = threadIdx.x ? squares : sum;
}

// A block takes one unit.
KERNEL(normalize, norm_arguments) {
	const float *x = row_of(a.x, blockIdx.y) + blockIdx.x * a.unit;
	float mean = 0, variance;
	if (a.totals.data) {
		const float *totals = row_of(a.totals, blockIdx.y);
		if (a.centered) mean = totals[0] / a.whole_width;
		variance = fmaxf(totals[1] / a.whole_width - mean * mean, 0);
	} else {
		if (a.centered) mean = sum_of(x, a.unit) / a.unit;
		variance = squares_about(mean, x, a.unit) / a.unit;
	}
	const float scale = 1 / sqrtf(variance + a.eps);
	for (int i = threadIdx.x; i < a.unit; i += THREADS) {
		float y = (x[i] - mean) * scale;
		if (a.weight) y *= a.weight[i];
		if (a.bias) y += a.bias[i];
		row_of(a.y, blockIdx.y)[blockIdx.x * a.unit + i] = y;
	}
}
