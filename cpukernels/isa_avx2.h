// Primitives for AVX2 with FMA and F16C, and AVX-VNNI under USE_VNNI. Tiles fit 16 registers.
#define LANES 8
#define FLOAT_ROWS 6
#define FLOAT_VECTORS(rows) ((rows) == 1 ? 8 : (rows) == 2 ? 4 : 2)
#define BF12_ROWS 1
#define INT_VECTORS(rows) ((rows) == 1 ? 8 : (rows) == 2 ? 4 : 2)
#define HELD_QUADS 8
#define PEAK_CHAINS 12
#include "vector.h"

INLINE vf mul_add(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf larger(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf smaller(vf a, vf b) { return _mm256_min_ps(a, b); }

INLINE float lane_sum(vf v) {
	v += _mm256_permute2f128_ps(v, v, 1);
	v += _mm256_permute_ps(v, 0x4e);
	return (v + _mm256_permute_ps(v, 0xb1))[0];
}

INLINE float lane_max(vf v) {
	v = larger(v, _mm256_permute2f128_ps(v, v, 1));
	v = larger(v, _mm256_permute_ps(v, 0x4e));
	return larger(v, _mm256_permute_ps(v, 0xb1))[0];
}

INLINE uint64_t lane_bits(vi mask) { return _mm256_movemask_ps((vf)mask); }
INLINE __m128i low_half(__m256i v) { return _mm256_castsi256_si128(v); }
INLINE __m128i high_half(__m256i v) { return _mm256_extracti128_si256(v, 1); }
INLINE vu widen_halves(vhalf h) { return (vu)_mm256_cvtepu16_epi32((__m128i)h); }
INLINE vhalf narrow_to_halves(vu v) { return (vhalf)_mm_packus_epi32(low_half((__m256i)v), high_half((__m256i)v)); }
INLINE vu load_bytes(const uint8_t *p) { return (vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)); }

INLINE void store_bytes(char *p, vi v) {
	__m128i words = _mm_packs_epi32(low_half((__m256i)v), high_half((__m256i)v));
	_mm_storel_epi64((__m128i *)p, _mm_packs_epi16(words, words));
}

INLINE vf f16_to_float(vhalf h) { return _mm256_cvtph_ps((__m128i)h); }
INLINE vhalf float_to_f16(vf v) { return (vhalf)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE vi multiply_low_halves(vi a, vu b) { return (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
INLINE vu look_up(vu table, vu places) { return (vu)_mm256_shuffle_epi8((__m256i)table, (__m256i)places); }
INLINE vu fp4_levels(vu codes) { return look_up(fp4_table(), codes); }

// Extends the sign of the low byte of each 16 bits, in one instruction.
#define LOW_BYTES
INLINE vu low_bytes(vu halves) { return (vu)_mm256_maddubs_epi16(_mm256_set1_epi16(1), (__m256i)halves); }

INLINE void load_fp8(vf pair[2], const char *p) {
	const __m256i halves = (__m256i)((vu)_mm256_cvtepi8_epi16((__m128i)load_half(p)) << FP8_SHIFT & FP8_MASK);
	pair[0] = _mm256_cvtph_ps(low_half(halves));
	pair[1] = _mm256_cvtph_ps(high_half(halves));
}

#ifdef USE_VNNI
#define INT_ROWS 5
#define NARROW_DOT4 0
#define DOT8_OFFSET 0
INLINE vi dot8(vi sums, vu codes, vu x) { return (vi)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)x); }
INLINE vi dot4(vi sums, vu codes, vu x) { return dot8(sums, codes, x); }
INLINE vi widen_dot4(vi sums) { return sums; }
INLINE vi dot16(vi sums, vu w, vu x) { return (vi)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)w, (__m256i)x); }
#else
#define INT_ROWS 4
#define NARROW_DOT4 1
#define DOT8_OFFSET 128
INLINE vi dot16(vi sums, vu w, vu x) { return sums + (vi)_mm256_madd_epi16((__m256i)w, (__m256i)x); }
INLINE vi widen_dot4(vi sums) { return (vi)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1)); }

#define FIRST_DOT4
INLINE vi first_dot4(vu codes, vu x) { return (vi)_mm256_maddubs_epi16((__m256i)codes, (__m256i)x); }

// With the intrinsic, gcc adds into the product's register and then moves the sum back.
INLINE vi dot4(vi sums, vu codes, vu x) {
	__asm__("vpaddw %1, %0, %0" : "+x"(sums) : "x"(first_dot4(codes, x)));
	return sums;
}

// With many rows, loading each quad of inputs limits the nested tile. So two quads of four outputs share a vector.
#define PAIRED_QUADS
INLINE vu load_two_quads(const char *x) { return (vu)_mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)x)); }

INLINE void pair_quads(vu codes[2]) {
	const __m256i first = (__m256i)codes[0], second = (__m256i)codes[1];
	codes[0] = (vu)_mm256_unpacklo_epi32(first, second), codes[1] = (vu)_mm256_unpackhi_epi32(first, second);
}

INLINE vi unpair_dot4(vi low, vi high) {
	return (vi)((vshort)_mm256_shuffle_ps((vf)low, (vf)high, 0x88) + (vshort)_mm256_shuffle_ps((vf)low, (vf)high, 0xdd));
}

// Two products of 255 and 127 would saturate, so centre the codes and move their signs to x.
INLINE vi dot8(vi sums, vu codes, vu x) {
	__m256i centred = (__m256i)(codes ^ 0x80808080);
	return sums + widen_dot4((vi)_mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8((__m256i)x, centred)));
}
#endif
