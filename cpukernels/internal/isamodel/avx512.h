// A model of the intrinsics that isa_avx512.h uses, in plain C, after Intel's definitions.
#include "model.h"

VECTOR(__m512, float, 64);
VECTOR(__m512i, long long, 64);
VECTOR(__m512bh, uint16_t, 64);
VECTOR(__m256i, long long, 32);
VECTOR(__m128i, long long, 16);
VECTOR(i32x16, int32_t, 64);
VECTOR(u32x16, uint32_t, 64);
VECTOR(i16x32, int16_t, 64);
VECTOR(i8x64, int8_t, 64);
VECTOR(u8x64, uint8_t, 64);
VECTOR(u16x16, uint16_t, 32);
VECTOR(i8x32, int8_t, 32);
VECTOR(u8x16, uint8_t, 16);
enum { _MM_FROUND_TO_NEAREST_INT };

MODEL int saturate16(int x) { return x > INT16_MAX ? INT16_MAX : x < INT16_MIN ? INT16_MIN : x; }

MODEL int byte_products(__m512i a, __m512i b, int first, int count) {
	int sum = 0;
	EACH(count) sum += ((u8x64)a)[first + i] * ((i8x64)b)[first + i];
	return sum;
}

MODEL uint16_t _mm512_movepi32_mask(__m512i a) {
	uint16_t bits = 0;
	EACH(16) bits |= ((u32x16)a)[i] >> 31 << i;
	return bits;
}

MODEL float pair_step(float sum, __m512bh a, __m512bh b, int at) { return flush(fmaf(from_bf16_word(a[at]), from_bf16_word(b[at]), flush(sum))); }

LANEWISE(__m512, _mm512_fmadd_ps, (__m512 a, __m512 b, __m512 c), __m512, 16, fmaf(a[i], b[i], c[i]))
LANEWISE(__m512, _mm512_max_ps, (__m512 a, __m512 b), __m512, 16, a[i] > b[i] ? a[i] : b[i])
LANEWISE(__m512, _mm512_min_ps, (__m512 a, __m512 b), __m512, 16, a[i] < b[i] ? a[i] : b[i])
LANEWISE(__m512, _mm512_cvtph_ps, (__m256i a), __m512, 16, from_f16_word(((u16x16)a)[i]))
LANEWISE(__m256i, _mm512_cvtps_ph, (__m512 a, int mode), u16x16, 16, ((void)mode, to_f16_word(a[i])))
LANEWISE(__m512i, _mm512_cvtepu16_epi32, (__m256i a), u32x16, 16, ((u16x16)a)[i])
LANEWISE(__m512i, _mm512_cvtepu8_epi32, (__m128i a), u32x16, 16, ((u8x16)a)[i])
LANEWISE(__m256i, _mm512_cvtepi32_epi16, (__m512i a), u16x16, 16, ((u32x16)a)[i])
LANEWISE(__m128i, _mm512_cvtepi32_epi8, (__m512i a), u8x16, 16, ((u32x16)a)[i])
LANEWISE(__m512i, _mm512_cvtepi8_epi16, (__m256i a), i16x32, 32, ((i8x32)a)[i])
LANEWISE(__m256i, _mm512_castsi512_si256, (__m512i a), __m256i, 4, a[i])
LANEWISE(__m256i, _mm512_extracti64x4_epi64, (__m512i a, int half), __m256i, 4, a[4 * half + i])
LANEWISE(__m512i, _mm512_shuffle_epi8, (__m512i a, __m512i b), u8x64, 64, ((i8x64)b)[i] < 0 ? 0 : ((u8x64)a)[i / 16 * 16 + (((u8x64)b)[i] & 15)])
LANEWISE(__m512i, _mm512_add_epi16, (__m512i a, __m512i b), i16x32, 32, ((i16x32)a)[i] + ((i16x32)b)[i])
LANEWISE(__m512i, _mm512_abs_epi8, (__m512i a), u8x64, 64, ((i8x64)a)[i] < 0 ? -((i8x64)a)[i] : ((i8x64)a)[i])
LANEWISE(__m512i, _mm512_maddubs_epi16, (__m512i a, __m512i b), i16x32, 32, saturate16(byte_products(a, b, 2 * i, 2)))
LANEWISE(__m512i, _mm512_dpbusd_epi32, (__m512i c, __m512i a, __m512i b), u32x16, 16, ((u32x16)c)[i] + byte_products(a, b, 4 * i, 4))
LANEWISE(__m512i, _mm512_madd_epi16, (__m512i a, __m512i b), u32x16, 16,
         (uint32_t)(((i16x32)a)[2 * i] * ((i16x32)b)[2 * i]) + ((i16x32)a)[2 * i + 1] * ((i16x32)b)[2 * i + 1])
MODEL __m512i _mm512_dpwssd_epi32(__m512i c, __m512i a, __m512i b) { return (__m512i)((u32x16)c + (u32x16)_mm512_madd_epi16(a, b)); }
LANEWISE(__m512i, _mm512_mask_sub_epi8, (__m512i c, uint64_t mask, __m512i a, __m512i b), u8x64, 64,
         mask >> i & 1 ? ((u8x64)a)[i] - ((u8x64)b)[i] : ((u8x64)c)[i])
// The odd element goes first, and denormals count as zero.
LANEWISE(__m512, _mm512_dpbf16_ps, (__m512 c, __m512bh a, __m512bh b), __m512, 16, pair_step(pair_step(c[i], a, b, 2 * i + 1), a, b, 2 * i))

MODEL uint64_t _mm512_movepi8_mask(__m512i a) {
	uint64_t mask = 0;
	EACH(64) mask |= (uint64_t)(((i8x64)a)[i] < 0) << i;
	return mask;
}

MODEL float _mm512_reduce_add_ps(__m512 a) {
	for (int half = 8; half > 0; half /= 2) EACH(half) a[i] += a[i + half];
	return a[0];
}

MODEL float _mm512_reduce_max_ps(__m512 a) {
	EACH(16) a[0] = a[i] > a[0] ? a[i] : a[0];
	return a[0];
}

MODEL __m128i _mm_loadu_si128(const void *p) {
	__m128i a;
	memcpy(&a, p, sizeof a);
	return a;
}

MODEL void _mm_storeu_si128(void *p, __m128i a) { memcpy(p, &a, sizeof a); }
