// A model of the instructions that isa_neon.h uses, in plain C, after Arm's definitions.
#include "model.h"

VECTOR(float32x4_t, float, 16);
VECTOR(int32x4_t, int32_t, 16);
VECTOR(uint32x4_t, uint32_t, 16);
VECTOR(int16x8_t, int16_t, 16);
VECTOR(uint16x8_t, uint16_t, 16);
VECTOR(int8x16_t, int8_t, 16);
VECTOR(uint8x16_t, uint8_t, 16);
VECTOR(uint16x4_t, uint16_t, 8);
VECTOR(float16x4_t, uint16_t, 8);
VECTOR(int8x8_t, int8_t, 8);

// Rounds to odd: towards zero, and then to an odd last bit if anything was lost. Denormals become zero.
HELPER float add_to_odd(float a, float b) {
	const float sum = a + b, b_part = sum - a, lost = (a - (sum - b_part)) + (b - b_part);
	uint32_t bits;
	memcpy(&bits, &sum, sizeof bits);
	if (isfinite(sum) && lost != 0) bits = (bits - ((lost < 0) != (sum < 0))) | 1;
	float odd;
	memcpy(&odd, &bits, sizeof odd);
	return flush(odd);
}

// Adds the product of word i of a and word j of b, each two bf16 or four bytes.
HELPER float add_bf16_words(float sum, uint32x4_t a, int i, uint32x4_t b, int j) {
	const float first = flush(from_bf16_word(a[i]) * from_bf16_word(b[j])), second = flush(from_bf16_word(a[i] >> 16) * from_bf16_word(b[j] >> 16));
	return add_to_odd(flush(sum), add_to_odd(first, second));
}

HELPER int32_t add_byte_words(uint32_t sum, uint32x4_t a, int i, uint32x4_t b, int j) {
	for (int k = 0; k < 4; k++) sum += ((int8x16_t)a)[4 * i + k] * ((int8x16_t)b)[4 * j + k];
	return sum;
}

#define PRODUCT(name, type, lane) LANEWISE(type, name, (type c, uint32x4_t a, uint32x4_t b), type, 4, lane)
#define MATRIX(add) add(add(c[i], a, i / 2 * 2, b, i % 2 * 2), a, i / 2 * 2 + 1, b, i % 2 * 2 + 1)

PRODUCT(fmla_by_lane, float32x4_t, fmaf(((float32x4_t)a)[i], ((float32x4_t)b)[0], c[i]))
PRODUCT(sdot_by_lane, int32x4_t, add_byte_words(c[i], a, i, b, 0))
PRODUCT(bfdot_by_lane, float32x4_t, add_bf16_words(c[i], a, i, b, 0))
PRODUCT(smmla, uint32x4_t, MATRIX(add_byte_words))
PRODUCT(bfmmla_on_floats, float32x4_t, MATRIX(add_bf16_words))
MODEL uint32x4_t bfmmla(uint32x4_t c, uint32x4_t a, uint32x4_t b) { return (uint32x4_t)bfmmla_on_floats((float32x4_t)c, a, b); }
LANEWISE(float32x4_t, vfmaq_f32, (float32x4_t c, float32x4_t a, float32x4_t b), float32x4_t, 4, fmaf(a[i], b[i], c[i]))
LANEWISE(float32x4_t, vcvt_f32_f16, (float16x4_t a), float32x4_t, 4, from_f16_word(a[i]))
LANEWISE(float16x4_t, vcvt_f16_f32, (float32x4_t a), float16x4_t, 4, to_f16_word(a[i]))
LANEWISE(uint8x16_t, vqtbl1q_u8, (uint8x16_t table, uint8x16_t places), uint8x16_t, 16, places[i] < 16 ? table[places[i]] : 0)
LANEWISE(int16x8_t, vmovl_s8, (int8x8_t a), int16x8_t, 8, a[i])
LANEWISE(uint16x4_t, vget_low_u16, (uint16x8_t a), uint16x4_t, 4, a[i])
LANEWISE(uint16x4_t, vget_high_u16, (uint16x8_t a), uint16x4_t, 4, a[4 + i])
