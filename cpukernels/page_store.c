// Writing a token into a page of the KV cache.
#include <math.h>
#include <string.h>

#include "pages.h"

enum { F16_EXPONENT = 0x7c00, F16_NAN = 0x7e00 };

typedef float four_floats __attribute__((vector_size(16), aligned(4), may_alias));

// A size that is no power of two goes in blocks that are, the largest first.
void ck_hadamard(float *x, int n) {
	for (int size; n > 0; x += size, n -= size) {
		size = 1 << (31 - __builtin_clz(n));
		four_floats *v = (four_floats *)x;
		const float norm = 1 / sqrtf(size);
		for (int i = 0; i < size / 4; i++) {
			four_floats u = v[i] * norm;
			u = u * (four_floats){1, -1, 1, -1} + (four_floats){u[1], u[0], u[3], u[2]};
			v[i] = u * (four_floats){1, 1, -1, -1} + (four_floats){u[2], u[3], u[0], u[1]};
		}
		for (int half = 1; half < size / 4; half *= 2) {
			for (int pair = 0; pair < size / 8; pair++) {
				four_floats *low = v + pair + (pair & -half);
				const four_floats p = low[0], q = low[half];
				low[0] = p + q, low[half] = p - q;
			}
		}
	}
}

static void store_floats(const ck_attention *a, float *keys, float *second, int slot, const float *key, const float *other) {
	for (int d = 0; d < a->head_size; d++) keys[d * CK_PANEL + slot] = key[d];
	for (int d = 0; d < a->rest; d++) second[d * CK_PANEL + slot] = other[d];
	if (!a->rest) memcpy(second + slot * a->padded_head_size, other, a->head_size * sizeof(float));
}

// Returns whether they are all finite.
static int to_halves(const ck_attention *a, uint16_t *halves, const float *x, int n) {
	a->k->to_f16(halves, x, n);
	uint16_t carries = 0;
	for (int d = 0; d < n; d++) carries |= (halves[d] & F16_EXPONENT) + (1 << 10);
	return carries >> 15 == 0;
}

static void store_halves(const ck_attention *a, uint16_t *keys, uint16_t *second, int slot, const float *key, const float *other) {
	uint16_t key_halves[CK_MAX_HEAD_SIZE], rest_halves[CK_MAX_HEAD_SIZE];
	uint16_t *other_halves = a->rest ? rest_halves : second + slot * a->padded_head_size;
	if (!to_halves(a, key_halves, key, a->head_size) || !to_halves(a, other_halves, other, a->rest ? a->rest : a->head_size)) {
		memset(a->rest ? key_halves : other_halves, 0, a->head_size * sizeof(uint16_t));
		for (int d = 0; d < (a->rest ? a->rest : a->head_size); d++) (a->rest ? rest_halves : key_halves)[d] = F16_NAN;
	}
	for (int d = 0; d < a->head_size; d++) keys[d * CK_PANEL + slot] = key_halves[d];
	for (int d = 0; d < a->rest; d++) second[d * CK_PANEL + slot] = rest_halves[d];
}

// Returns the scale of the padded codes, which is NaN unless all numbers are finite.
static float to_codes(const ck_attention *a, char *codes, const float *x, int n) {
	const int padded = ck_round_up(n, CK_STRIP);
	float spread[CK_MAX_HEAD_SIZE];
	memcpy(spread, x, n * sizeof(float));
	memset(spread + n, 0, (padded - n) * sizeof(float));
	ck_hadamard(spread, padded);
	ck_block_header header;
	a->k->to_int8(codes, &header, spread, padded, padded);
	return header.scale;
}

static float store_key_codes(const ck_attention *a, char *plane, int slot, const float *key, int n) {
	char codes[CK_MAX_HEAD_SIZE];
	const float scale = to_codes(a, codes, key, n);
	for (int d = 0; d < ck_round_up(n, CK_STRIP); d += 4) memcpy(plane + d * CK_PANEL + 4 * slot, (char[4]){codes[d], codes[d + 2], codes[d + 1], codes[d + 3]}, 4);
	return scale;
}

static float store_value_codes(const ck_attention *a, char *plane, int slot, const float *value) {
	char codes[CK_MAX_HEAD_SIZE], *to = plane + slot / 4 * 4 * a->padded_head_size + slot % 2 * 2 + slot / 2 % 2;
	const float scale = to_codes(a, codes, value, a->head_size);
	for (int d = 0; d < a->padded_head_size; d++) to[4 * d] = codes[d];
	return scale;
}

static void store_codes(const ck_attention *a, char *keys, char *second, float *scales, int slot, const float *key, const float *other) {
	scales[slot] = store_key_codes(a, keys, slot, key, a->head_size);
	scales[CK_PANEL + slot] = a->rest ? store_key_codes(a, second, slot, other, a->rest) : store_value_codes(a, second, slot, other);
	if (isnan(scales[CK_PANEL + slot])) scales[slot] = NAN;
}

void ck_store_token(const ck_attention *a, char *head, int slot, const float *key, const float *other) {
	const ck_planes planes = ck_planes_of(a->format, a->head_size, a->rest);
	char *second = head + planes.first;
	switch (a->format) {
	case CK_F32: store_floats(a, (float *)head, (float *)second, slot, key, other); break;
	case CK_F16: store_halves(a, (uint16_t *)head, (uint16_t *)second, slot, key, other); break;
	default: store_codes(a, head, second, (float *)(second + planes.second), slot, key, other);
	}
}
