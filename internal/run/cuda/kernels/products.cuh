// Products with packed matrices. Activations and sums are fp32 in every format.

// Sets y to the activations in the order of the packed inputs, in whole runs.
KERNEL(arrange, pick_arguments) {
	const int input = column(), from = activation_of(a.w, input);
	if (input < a.y.stride) row_of(a.y, blockIdx.y)[input] = from < 0 ? 0 : row_of(a.x, a.pick[blockIdx.y])[from];
}

DEVICE float biased(const matrix &w, int output, float sum) { return w.bias ? sum + w.bias[output] : sum; }

// For decode: a block streams a strip of outputs past ROWS rows. Its threads divide the inputs into
// slices. The order of a sum depends on the format alone, so every row has the same bits in any batch.
template <class F, int ROWS> DEVICE void stream(const product_arguments &a, int first_row) {
	enum { LANES = STRIP / F::OUTPUTS, SLICES = THREADS / LANES, INPUTS = F::STREAM_RUNGS * F::INPUTS };
	__shared__ float partial[SLICES][STRIP];
	const int lane = threadIdx.x % LANES, slice = threadIdx.x / LANES;
	const int output = blockIdx.y * STRIP + lane * F::OUTPUTS;

	float sums[ROWS][F::OUTPUTS] = {};
	for (int first = slice * INPUTS; first < a.w.packed_inputs; first += SLICES * INPUTS) {
		piece pieces[F::STREAM_RUNGS];
		UNROLLED for (int rung = 0; rung < F::STREAM_RUNGS; rung++) pieces[rung] = piece_at<F>(a.w, output, first, rung);
		const grid<F::OUTPUTS> g = F::grid_of(a.w, output, first);
		float run[ROWS][F::OUTPUTS] = {};
		UNROLLED for (int quad = 0; quad < INPUTS; quad += 4) {
			piece x[ROWS];
			UNROLLED for (int r = 0; r < ROWS; r++) x[r] = load_piece((const char *)(row_of(a.x, min(first_row + r, a.count - 1)) + first + quad));
			UNROLLED for (int i = quad; i < quad + 4; i++) {
				UNROLLED for (int o = 0; o < F::OUTPUTS; o++) {
					const float weight = F::raw(pieces[i / F::INPUTS], o, i % F::INPUTS) - g.offset[o];
					UNROLLED for (int r = 0; r < ROWS; r++) run[r][o] = fmaf(weight, __uint_as_float(x[r].words[i % 4]), run[r][o]);
				}
			}
		}
		UNROLLED for (int r = 0; r < ROWS; r++) {
			UNROLLED for (int o = 0; o < F::OUTPUTS; o++) sums[r][o] = fmaf(run[r][o], g.scale[o], sums[r][o]);
		}
	}
	// The slices of one row at a time fit the shared memory in every format.
	const int to = blockIdx.y * STRIP + threadIdx.x;
	UNROLLED for (int r = 0; r < ROWS; r++) {
		if (r > 0) __syncthreads();
		UNROLLED for (int o = 0; o < F::OUTPUTS; o++) partial[slice][lane * F::OUTPUTS + o] = sums[r][o];
		__syncthreads();
		if (threadIdx.x >= STRIP || first_row + r >= a.count || to >= a.w.outputs) continue;
		float sum = 0;
		UNROLLED for (int s = 0; s < SLICES; s++) sum += partial[s][threadIdx.x];
		row_of(a.y, first_row + r)[to] = biased(a.w, to, sum);
	}
}

// The sums of a format with many outputs to a piece fit the registers only for half of the rows.
template <class F> DEVICE void stream_rows(const product_arguments &a) {
	enum { ROWS = F::OUTPUTS > 8 ? STREAM_ROWS / 2 : STREAM_ROWS };
	_Pragma("unroll 1") for (int done = 0; done < STREAM_ROWS; done += ROWS) {
		if (done > 0) __syncthreads();
		stream<F, ROWS>(a, blockIdx.x * STREAM_ROWS + done);
	}
}

// Writes a run of a panel as floats, with a row for each input.
template <class F> DEVICE void expand_run(const matrix &w, int panel, int first_input, float *to, int stride) {
	enum { PIECES = PANEL / F::OUTPUTS };
	for (int p = threadIdx.x; p < RUN / F::INPUTS * PIECES; p += THREADS) {
		const int input = p / PIECES * F::INPUTS, output = p % PIECES * F::OUTPUTS;
		const weights<F> some = weights_at<F>(w, panel * PANEL + output, first_input + input);
		UNROLLED for (int i = 0; i < F::INPUTS; i++) {
			UNROLLED for (int o = 0; o < F::OUTPUTS; o += 4) {
				const float *four = some.at[i] + o;
				*(float4 *)(to + (long long)(input + i) * stride + output + o) = make_float4(four[0], four[1], four[2], four[3]);
			}
		}
	}
}

// For cuBLAS: sets y to panels as floats, with a row for each input.
template <class F> DEVICE void expand(const expand_arguments &a) {
	expand_run<F>(a.w, a.first_panel + blockIdx.x, blockIdx.y * RUN, row_of(a.y, blockIdx.y * RUN) + blockIdx.x * PANEL, a.y.stride);
}

// For prefill without cuBLAS: a block takes a panel and TILE_ROWS rows, and a thread four by four of those.
template <class F> DEVICE void tile(const product_arguments &a) {
	__shared__ float4 w[RUN][PANEL / 4];
	__shared__ float x[TILE_ROWS][RUN + 1];
	const int quad = threadIdx.x % (PANEL / 4), row = threadIdx.x / (PANEL / 4) * 4;
	const int first_row = blockIdx.x * TILE_ROWS, count = min(a.count - first_row, TILE_ROWS);

	float sums[4][4] = {};
	for (int first = 0; first < a.w.packed_inputs; first += RUN) {
		expand_run<F>(a.w, blockIdx.y, first, (float *)w, PANEL);
		for (int i = threadIdx.x; i < TILE_ROWS * RUN; i += THREADS) x[i / RUN][i % RUN] = i / RUN < count ? row_of(a.x, first_row + i / RUN)[first + i % RUN] : 0;
		__syncthreads();
		float run[4][4] = {};
		_Pragma("unroll 8") for (int i = 0; i < RUN && row < count; i++) {
			const float4 loaded = w[i][quad];
			const float weight[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
			UNROLLED for (int r = 0; r < 4; r++) {
				UNROLLED for (int o = 0; o < 4; o++) run[r][o] = fmaf(weight[o], x[row + r][i], run[r][o]);
			}
		}
		UNROLLED for (int i = 0; i < 16; i++) sums[i / 4][i % 4] += run[i / 4][i % 4];
		__syncthreads(); // the next run overwrites this one
	}
	UNROLLED for (int i = 0; i < 16; i++) {
		const int output = blockIdx.y * PANEL + quad * 4 + i % 4;
		if (row + i / 4 < count && output < a.w.outputs) row_of(a.y, first_row + row + i / 4)[output] = biased(a.w, output, sums[i / 4][i % 4]);
	}
}

// Sets each row of y to a row of the matrix, or to zeros where it has no such row.
template <class F> DEVICE void lookup(const pick_arguments &a) {
	const int first = column() * F::INPUTS, output = a.pick[blockIdx.y];
	if (first >= a.w.packed_inputs) return;
	weights<F> some = {};
	if (output >= 0 && output < a.w.outputs) some = weights_at<F>(a.w, output / F::OUTPUTS * F::OUTPUTS, first);
	UNROLLED for (int i = 0; i < F::INPUTS; i++) {
		unsigned bits = 0; // chosen by masks, as an index would move the weights out of the registers
		UNROLLED for (int o = 0; o < F::OUTPUTS; o++) bits |= __float_as_uint(some.at[i][o]) & -(1 << (unsigned)output % F::OUTPUTS >> o & 1);
		const int to = activation_of(a.w, first + i);
		if (to >= 0) row_of(a.y, blockIdx.y)[to] = __uint_as_float(bits);
	}
}

#define FORMAT_KERNELS(F) \
	KERNEL(stream_one_##F, product_arguments) { stream<F, 1>(a, blockIdx.x); } \
	KERNEL(stream_##F, product_arguments) { stream_rows<F>(a); } \
	KERNEL(tile_##F, product_arguments) { tile<F>(a); } \
	KERNEL(expand_##F, expand_arguments) { expand<F>(a); } \
	KERNEL(lookup_##F, pick_arguments) { lookup<F>(a); }

FORMAT_KERNELS(f32)
FORMAT_KERNELS(f16)
FORMAT_KERNELS(bf16)
FORMAT_KERNELS(q8)
FORMAT_KERNELS(q4)
FORMAT_KERNELS(q4_short)
FORMAT_KERNELS(fp8)
FORMAT_KERNELS(fp4)
