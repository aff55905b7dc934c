// Vector types of LANES 32-bit lanes, and what the compiler does well on any of them.
#include <math.h>
#include <string.h>

#include "kernels.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#if defined(__x86_64__)
#define VECTOR_REGISTER "v"
#elif defined(__aarch64__)
#define VECTOR_REGISTER "w"
#endif

#define INLINE static inline __attribute__((always_inline))
#ifdef CK_MODEL
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef int16_t vshort __attribute__((vector_size(4 * LANES)));
typedef uint16_t vushort __attribute__((vector_size(4 * LANES)));
typedef uint16_t vhalf __attribute__((vector_size(2 * LANES)));
typedef vu vu_unaligned __attribute__((aligned(1), may_alias));
typedef vhalf vhalf_unaligned __attribute__((aligned(1), may_alias));

INLINE vu load_u(const void *p) { return *(const vu_unaligned *)p; }
INLINE vf load(const void *p) { return (vf)load_u(p); }
INLINE void store_u(void *p, vu v) { *(vu_unaligned *)p = v; }
INLINE void store(void *p, vf v) { store_u(p, (vu)v); }
INLINE vhalf load_half(const void *p) { return *(const vhalf_unaligned *)p; }
INLINE void store_half(void *p, vhalf v) { *(vhalf_unaligned *)p = v; }

INLINE vu splat_u(uint32_t x) { return (vu){0} + x; }
INLINE vf splat(float x) { return x - (vf){0}; }

INLINE vu broadcast(const void *p) {
	uint32_t word;
	memcpy(&word, p, sizeof word);
	return splat_u(word);
}

INLINE vi lane_numbers(void) {
	static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
	return (vi)load_u(numbers);
}

INLINE vf to_float(vi v) { return __builtin_convertvector(v, vf); }
INLINE vi truncate_to_int(vf v) { return __builtin_convertvector(v, vi); }
INLINE vf absolute(vf v) { return (vf)((vu)v & 0x7fffffff); }
INLINE vf choose(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

// Adding this rounds a float of less than 2^22 to the nearest integer.
#define ROUNDER 12582912.0f

INLINE vf nearest(vf v) { return (v + ROUNDER) - ROUNDER; }

// The first n lanes, or all of them; the rest are `fill`.
INLINE vf load_some(const float *p, int n, float fill) {
	if (n >= LANES) return load(p);
	vf v = splat(fill);
	memcpy(&v, p, n * sizeof(float));
	return v;
}

INLINE void store_some(float *p, vf v, int n) {
	if (n >= LANES) store(p, v);
	else memcpy(p, &v, n * sizeof(float));
}

// Rounds to the nearest bf16, left in the high half. A NaN stays a NaN.
INLINE vu round_to_bf16(vf v) {
	vu bits = (vu)v;
	vu rounded = bits + 0x7fff + ((bits >> 16) & 1);
	vu nan = bits | ((vu)((bits & 0xffff) != 0) & 0x400000);
	return (vu)choose((vi)(bits & 0x7fffffff) > 0x7f800000, (vf)nan, (vf)rounded) & 0xffff0000;
}

// An E2M1 code's level is twice its value, plus FP4_ZERO so that none is negative.
enum { FP4_ZERO = 12 };

INLINE vu fp4_table(void) {
#define FP4_LEVELS 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0
	static const uint8_t levels[64] = {FP4_LEVELS, FP4_LEVELS, FP4_LEVELS, FP4_LEVELS};
	return load_u(levels);
}

// An E4M3 code that has been widened to 16 bits with its sign becomes a half by this shift and this mask.
enum { FP8_SHIFT = 7 };
#define FP8_MASK 0xbf80bf80u
