// Reads packed weights. A piece is the 16 bytes of a rung that hold INPUTS inputs of OUTPUTS
// neighbouring outputs, so neighbouring threads load neighbouring pieces.

struct piece {
	unsigned words[4];
};

DEVICE piece load_piece(const char *from) {
	const uint4 loaded = __ldg((const uint4 *)from);
	return {{loaded.x, loaded.y, loaded.z, loaded.w}};
}

// A weight is (F::raw - offset) * scale.
template <int OUTPUTS> struct grid {
	float scale[OUTPUTS], offset[OUTPUTS];
};

template <int outputs, int inputs> struct floats {
	enum { OUTPUTS = outputs, INPUTS = inputs, STREAM_RUNGS = 8 };

	DEVICE grid<OUTPUTS> grid_of(const matrix &, int, int) {
		grid<OUTPUTS> g;
		UNROLLED for (int o = 0; o < OUTPUTS; o++) g.scale[o] = 1, g.offset[o] = 0;
		return g;
	}
};

struct f32 : floats<4, 1> {
	DEVICE float raw(const piece &p, int output, int) { return __uint_as_float(p.words[output]); }
};

struct f16 : floats<8, 1> {
	DEVICE float raw(const piece &p, int output, int) { return from_half(p.words[output / 2] >> output % 2 * 16); }
};

struct bf16 : floats<4, 2> {
	DEVICE float raw(const piece &p, int output, int input) { return __uint_as_float(input ? p.words[output] & 0xffff0000 : p.words[output] << 16); }
};

// Gives 2^23 plus a byte of the word, which is cheaper than a conversion.
DEVICE float lifted(unsigned word, int byte) { return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + byte)); }

DEVICE int group_of(const matrix &w, int input) { return (w.in_group + input) >> w.group_shift; }

DEVICE const char *grid_address(const matrix &w, int output, int input, int bytes) {
	return w.grids + ((long long)(output / PANEL) * w.groups + group_of(w, input)) * bytes;
}

struct q8 {
	enum { OUTPUTS = 4, INPUTS = 4, STREAM_RUNGS = RUN / INPUTS };

	DEVICE float raw(const piece &p, int output, int input) { return lifted(p.words[output], input); }

	DEVICE grid<OUTPUTS> grid_of(const matrix &w, int output, int input) {
		const piece p = load_piece(grid_address(w, output, input, 4 * PANEL) + output % PANEL * 4);
		grid<OUTPUTS> g;
		UNROLLED for (int o = 0; o < OUTPUTS; o++) g.scale[o] = __uint_as_float(p.words[o] & 0xffffff00), g.offset[o] = lifted(p.words[o], 0);
		return g;
	}
};

struct q4 {
	enum { OUTPUTS = 4, INPUTS = 8, STREAM_RUNGS = RUN / INPUTS };

	DEVICE float raw(const piece &p, int output, int input) { return lifted(p.words[output] >> (input & 4) & 0x0f0f0f0f, input % 4); }

	DEVICE grid<OUTPUTS> grid_of(const matrix &w, int output, int input) {
		const char *from = grid_address(w, output, input, 3 * PANEL);
		const uint2 tops = __ldg((const uint2 *)(from + output % PANEL * 2));
		const unsigned rest = __ldg((const unsigned *)(from + 2 * PANEL + output % PANEL));
		grid<OUTPUTS> g;
		UNROLLED for (int o = 0; o < OUTPUTS; o++) {
			g.scale[o] = __uint_as_float((o < 2 ? tops.x : tops.y) >> o % 2 * 16 << 16 | (rest >> 8 * o & 0xf0) << 8);
			g.offset[o] = lifted(rest & 0x0f0f0f0f, o);
		}
		return g;
	}
};

struct q4_short : q4 {
	DEVICE grid<OUTPUTS> grid_of(const matrix &w, int output, int input) {
		const int lane = output % PANEL, bytes = 3 * PANEL / 2;
		const char *panel = w.grids + (long long)(output / PANEL) * (w.groups * bytes + 2 * PANEL);
		const char *from = panel + group_of(w, input) * bytes;
		const uint2 windows = __ldg((const uint2 *)(panel + w.groups * bytes + 2 * lane));
		const unsigned places = __ldg((const unsigned *)(from + lane)), zeros = __ldg((const unsigned *)(from + PANEL + lane % 32));
		grid<OUTPUTS> g;
		UNROLLED for (int o = 0; o < OUTPUTS; o++) {
			const unsigned window = (o < 2 ? windows.x : windows.y) >> o % 2 * 16 & 0xffff;
			g.scale[o] = __uint_as_float(((window >> 2) + ((places >> 8 * o & 255) << (window & 3))) << 18);
			g.offset[o] = lifted(zeros >> lane / 32 * 4 & 0x0f0f0f0f, o);
		}
		return g;
	}
};

struct fp8 {
	enum { OUTPUTS = 16, INPUTS = 1, STREAM_RUNGS = 4 };

	DEVICE float raw(const piece &p, int output, int) {
		const unsigned code = p.words[output / 4] >> output % 4 * 8;
		return from_half((code & 0x80) << 8 | (code & 0x7f) << 7);
	}

	DEVICE grid<OUTPUTS> grid_of(const matrix &w, int output, int input) {
		grid<OUTPUTS> g;
		UNROLLED for (int first = 0; first < OUTPUTS; first += 4) {
			const piece p = load_piece(grid_address(w, output, input, 4 * PANEL) + (output % PANEL + first) * 4);
			UNROLLED for (int o = 0; o < 4; o++) g.scale[first + o] = __uint_as_float(p.words[o]), g.offset[first + o] = 0;
		}
		return g;
	}
};

struct fp4 {
	enum { OUTPUTS = 4, INPUTS = 8, STREAM_RUNGS = RUN / INPUTS };

	// The bits of an E2M1 code, taken as a half, give 2^-14 of its value.
	DEVICE float raw(const piece &p, int output, int input) {
		const unsigned code = p.words[output] >> (input % 4 * 8 + (input & 4));
		return from_half((code & 8) << 12 | (code & 7) << 9) * 16384;
	}

	DEVICE grid<OUTPUTS> grid_of(const matrix &w, int output, int input) {
		const unsigned exponents = __ldg((const unsigned *)(grid_address(w, output, input, PANEL) + output % PANEL));
		grid<OUTPUTS> g;
		UNROLLED for (int o = 0; o < OUTPUTS; o++) g.scale[o] = __uint_as_float((exponents >> 8 * o & 0xff) << 23), g.offset[o] = 0;
		return g;
	}
};

// Returns the piece that lies some rungs after an output and a packed input, or zeros past the last input.
template <class F> DEVICE piece piece_at(const matrix &w, unsigned output, unsigned input, int rungs_on = 0) {
	enum { RUNG_BYTES = PANEL / F::OUTPUTS * PIECE_BYTES };
	const unsigned long long rung = (unsigned long long)(output / PANEL) * ((unsigned)w.packed_inputs / F::INPUTS) + input / F::INPUTS;
	const char *first = w.panels + rung * RUNG_BYTES + output % PANEL / F::OUTPUTS * PIECE_BYTES;
	return input + rungs_on * F::INPUTS < (unsigned)w.packed_inputs ? load_piece(first + rungs_on * RUNG_BYTES) : piece{};
}

template <class F> struct weights {
	float at[F::INPUTS][F::OUTPUTS];
};

template <class F> DEVICE weights<F> weights_at(const matrix &w, int output, int input) {
	const piece p = piece_at<F>(w, output, input);
	const grid<F::OUTPUTS> g = F::grid_of(w, output, input);
	weights<F> result;
	UNROLLED for (int i = 0; i < F::INPUTS; i++) {
		UNROLLED for (int o = 0; o < F::OUTPUTS; o++) result.at[i][o] = (F::raw(p, o, i) - g.offset[o]) * g.scale[o];
	}
	return result;
}

// Returns the activation that a packed input multiplies, or -1 for padding.
DEVICE int activation_of(const matrix &w, int input) {
	if (input >= w.packed_inputs) return -1;
	if (w.order) return w.order[input];
	return input >= w.lead && input - w.lead < w.inputs ? input - w.lead : -1;
}
