// Primitives for AVX-512 F, BW, DQ and VL, with VNNI under USE_VNNI and BF16 under USE_BF16.
// Tiles fit 32 registers. internal/isamodel has a model of each intrinsic used here.
#define LANES 16
#define FLOAT_ROWS 6
#define FLOAT_VECTORS(rows) 4
#define INT_VECTORS(rows) 4
#define HELD_QUADS 16
#define PEAK_CHAINS 24
#include "vector.h"

INLINE vf mul_add(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf larger(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf smaller(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE float lane_sum(vf v) { return _mm512_reduce_add_ps(v); }
INLINE float lane_max(vf v) { return _mm512_reduce_max_ps(v); }
INLINE uint64_t lane_bits(vi mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE vu widen_halves(vhalf h) { return (vu)_mm512_cvtepu16_epi32((__m256i)h); }
INLINE vhalf narrow_to_halves(vu v) { return (vhalf)_mm512_cvtepi32_epi16((__m512i)v); }
INLINE vu load_bytes(const uint8_t *p) { return (vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p)); }
INLINE void store_bytes(char *p, vi v) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)v)); }
INLINE vf f16_to_float(vhalf h) { return _mm512_cvtph_ps((__m256i)h); }
INLINE vhalf float_to_f16(vf v) { return (vhalf)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE vi multiply_low_halves(vi a, vu b) { return (vi)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
INLINE vu look_up(vu table, vu places) { return (vu)_mm512_shuffle_epi8((__m512i)table, (__m512i)places); }
INLINE vu fp4_levels(vu codes) { return look_up(fp4_table(), codes); }

INLINE void load_fp8(vf pair[2], const char *p) {
	const __m512i halves = (__m512i)((vu)_mm512_cvtepi8_epi16((__m256i)load_half(p)) << FP8_SHIFT & FP8_MASK);
	pair[0] = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
	pair[1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
}

#ifdef USE_BF16
#define BF12_ROWS 4
INLINE vf dot_bf16(vf sums, vu w, vu x) { return _mm512_dpbf16_ps(sums, (__m512bh)w, (__m512bh)x); }
#else
#define BF12_ROWS 2
#endif

#ifdef USE_VNNI
#define INT_ROWS 6
#define NARROW_DOT4 0
#define DOT8_OFFSET 0
INLINE vi dot8(vi sums, vu codes, vu x) { return (vi)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)x); }
INLINE vi dot4(vi sums, vu codes, vu x) { return dot8(sums, codes, x); }
INLINE vi widen_dot4(vi sums) { return sums; }
INLINE vi dot16(vi sums, vu w, vu x) { return (vi)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)w, (__m512i)x); }
#else
#define INT_ROWS 4
#define NARROW_DOT4 1
#define DOT8_OFFSET 128
INLINE vi dot16(vi sums, vu w, vu x) { return sums + (vi)_mm512_madd_epi16((__m512i)w, (__m512i)x); }
INLINE vi widen_dot4(vi sums) { return multiply_low_halves(sums, splat_u(0x00010001)); }

INLINE vi dot4(vi sums, vu codes, vu x) {
	return (vi)_mm512_add_epi16((__m512i)sums, _mm512_maddubs_epi16((__m512i)codes, (__m512i)x));
}

// Two products of 255 and 127 would saturate, so centre the codes and move their signs to x.
INLINE vi dot8(vi sums, vu codes, vu x) {
	__m512i centred = (__m512i)(codes ^ 0x80808080);
	__m512i signed_x = _mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask(centred), (__m512i){0}, (__m512i)x);
	return sums + widen_dot4((vi)_mm512_maddubs_epi16(_mm512_abs_epi8(centred), signed_x));
}
#endif
