// The primitives on 128-bit vectors that portable C and NEON share.
#define LANES 4
#include "vector.h"

// As on x86, a NaN in either argument gives b.
INLINE vf larger(vf a, vf b) { return choose(a > b, a, b); }
INLINE vf smaller(vf a, vf b) { return choose(a < b, a, b); }
INLINE float lane_sum(vf v) { return (v[0] + v[2]) + (v[1] + v[3]); }

INLINE float lane_max(vf v) {
	v = larger(v, (vf){v[2], v[3], v[0], v[1]});
	return v[0] > v[1] ? v[0] : v[1];
}

INLINE uint64_t lane_bits(vi mask) { return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8); }
INLINE vu widen_halves(vhalf h) { return __builtin_convertvector(h, vu); }
INLINE vhalf narrow_to_halves(vu v) { return __builtin_convertvector(v, vhalf); }
INLINE vi multiply_low_halves(vi a, vu b) { return a * ((vi)(b << 16) >> 16); }

INLINE void store_bytes(char *p, vi v) {
	for (int i = 0; i < LANES; i++) p[i] = (char)v[i];
}
