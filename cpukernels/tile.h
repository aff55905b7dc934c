// What the float and integer tiles share.
#ifndef CK_TILE_H
#define CK_TILE_H

enum { MAX_VECTORS = CK_PANEL / LANES, VECTOR_BYTES = 4 * LANES };

// IN_REGISTER keeps a value in a register, so that the compiler neither moves its sum nor folds it
// away. IN_PLACE keeps a product's factors alive past it, so that the sum cannot take their register.
#if defined(VECTOR_REGISTER) && !defined(CK_MODEL)
#define IN_REGISTER(v) __asm__("" : "+" VECTOR_REGISTER(v))
#define IN_PLACE(sum, a, b) __asm__("" : "+" VECTOR_REGISTER(sum) : VECTOR_REGISTER(a), VECTOR_REGISTER(b))
#else
#define IN_REGISTER(v) (void)(v)
#define IN_PLACE(sum, a, b) (void)(sum)
#endif

// A product's last factor is 32 bits of activations. A set whose products take them from one lane says how.
#ifndef INPUT_IN_ONE_LANE
INLINE vu load_input(const char *x) { return broadcast(x); }
INLINE vf dot_f32(vf sums, vu w, vu x) { return mul_add((vf)w, (vf)x, sums); }
#endif

typedef vi int_sums[CK_MAX_TILE_ROWS][MAX_VECTORS];
typedef vf float_sums[CK_MAX_TILE_ROWS][MAX_VECTORS];

INLINE void load_sums(float_sums sums, const ck_tile *t, int rows, int vectors) {
	UNROLLED for (int r = 0; r < rows; r++) {
		UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = load(t->init + r * t->init_stride + v * LANES);
	}
}

INLINE void store_sums(const ck_tile *t, float_sums sums, int rows, int vectors) {
	float *y = t->y;
	const size_t y_stride = t->y_stride;
	UNROLLED for (int r = 0; r < rows; r++) {
		UNROLLED for (int v = 0; v < vectors; v++) store(y + r * y_stride + v * LANES, sums[r][v]);
	}
}

// Only the tiles of one row spare a register for the choice.
INLINE int fetches_past_caches(const ck_tile *t, int rows) { return rows == 1 && t->past_caches; }

// Prefetches in proportion to the `bytes` of weights just read.
INLINE const char *fetch_ahead(const char *ahead, size_t stride, int bytes, int past_caches) {
	if (bytes < CK_LINE) {
		__builtin_prefetch(ahead);
		return ahead + stride * bytes / CK_LINE;
	}
	if (past_caches) {
		UNROLLED for (int i = 0; i < bytes / CK_LINE; i++, ahead += stride) __builtin_prefetch(ahead, 0, 0);
	} else {
		UNROLLED for (int i = 0; i < bytes / CK_LINE; i++, ahead += stride) __builtin_prefetch(ahead);
	}
	return ahead;
}

// Defines name_1 to name_6, which run body(t, format, rows, vectors(rows)), and name, which lists
// the first max_rows of them.
#define TILE(name, body, format, vectors, max_rows, rows) \
	static void name##_##rows(const ck_tile *t) { \
		if (rows <= max_rows) body(t, format, rows, vectors(rows)); \
	}
#define TILES(name, body, format, input, vectors, max_rows) \
	TILE(name, body, format, vectors, max_rows, 1) \
	TILE(name, body, format, vectors, max_rows, 2) \
	TILE(name, body, format, vectors, max_rows, 3) \
	TILE(name, body, format, vectors, max_rows, 4) \
	TILE(name, body, format, vectors, max_rows, 5) \
	TILE(name, body, format, vectors, max_rows, 6) \
	static const ck_tiles name = { \
		input, \
		max_rows, \
		{0, name##_1, name##_2, name##_3, name##_4, name##_5, name##_6}, \
		{0, LANES * vectors(1), LANES * vectors(2), LANES * vectors(3), LANES * vectors(4), LANES * vectors(5), \
		 LANES * vectors(6)}, \
	};

#define ONE_VECTOR(rows) 1
#define AT_EVERY_HEIGHT(x) {0, x, x, x, x, x, x}

// Defines name_1, the tile of one row and one strip.
#define STRIP_VECTORS(rows) (CK_STRIP / LANES)
#define STRIP_TILE(name, body, format) TILE(name, body, format, STRIP_VECTORS, 1, 1)

// Defines a function that keeps the arithmetic units full with `multiply`, worth ops_per_lane.
#define PEAK(name, type, multiply, ops_per_lane) \
	static double name(long rounds) { \
		static volatile uint32_t operand; \
		vu a = splat_u(operand), b = splat_u(operand); \
		type sums[PEAK_CHAINS]; \
		UNROLLED for (int i = 0; i < PEAK_CHAINS; i++) sums[i] = (type)splat_u(operand); \
		for (long round = 0; round < rounds; round++) { \
			UNROLLED for (int i = 0; i < PEAK_CHAINS; i++) { \
				IN_REGISTER(a); \
				__asm__ volatile(""); \
				sums[i] = multiply(sums[i], a, b); \
				IN_REGISTER(sums[i]); \
			} \
		} \
		UNROLLED for (int i = 0; i < PEAK_CHAINS; i++) operand = ((vu)sums[i])[0]; \
		return (double)rounds * PEAK_CHAINS * LANES * ops_per_lane; \
	}

#endif
