// Primitives in plain C on 128-bit vectors, which the compiler maps to SSE2, NEON or scalars.
#define FLOAT_ROWS 4
#define FLOAT_VECTORS(rows) ((rows) == 1 ? 8 : (rows) == 2 ? 4 : 2)
#define BF12_ROWS 0
#define INT_ROWS 2
#define INT_VECTORS(rows) 4
#define HELD_QUADS 8
#define PEAK_CHAINS 12
#include "isa_128.h"

#ifdef __aarch64__
#include <arm_neon.h>
INLINE vf mul_add(vf a, vf b, vf c) { return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
#else
INLINE vf mul_add(vf a, vf b, vf c) { return a * b + c; }
#endif

INLINE vu load_bytes(const uint8_t *p) { return (vu){p[0], p[1], p[2], p[3]}; }

INLINE vf f16_to_float(vhalf h) {
	vu bits = widen_halves(h), magnitude = (bits & 0x7fff) << 13;
	vf normal = (vf)(magnitude + (112u << 23));
	vf subnormal = (vf)(magnitude + (113u << 23)) - 0x1p-14f;
	vf value = choose(magnitude < 0x400 << 13, subnormal, normal);
	return (vf)((vu)value | ((vu)(magnitude >= 0x7c00 << 13) & 0x7f800000) | (bits & 0x8000) << 16);
}

INLINE vhalf float_to_f16(vf v) {
	vu bits = (vu)absolute(v);
	vu normal = (bits - (112u << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
	vu subnormal = (vu)(absolute(v) + 0.5f) - 0x3f000000;
	vu special = 0x7c00 | ((vu)(bits > 0x7f800000) & 0x200);
	vf half = choose(bits < 113u << 23, (vf)subnormal, (vf)normal);
	half = choose(bits >= 143u << 23, (vf)special, half);
	return narrow_to_halves((vu)half | ((vu)v >> 31) << 15);
}

INLINE void load_fp8(vf pair[2], const char *p) {
	UNROLLED for (int v = 0; v < 2; v++) {
		const vu widened = (vu)((vi)(load_bytes((const uint8_t *)p + v * LANES) << 24) >> 24);
		pair[v] = f16_to_float(narrow_to_halves(widened << FP8_SHIFT & FP8_MASK));
	}
}

INLINE vu look_up(vu table, vu places) {
	typedef uint8_t bytes __attribute__((vector_size(16)));
	bytes found;
	for (int i = 0; i < 16; i++) found[i] = ((bytes)table)[((bytes)places)[i] & 15];
	return (vu)found;
}

INLINE vu fp4_levels(vu codes) {
	typedef int8_t vbyte __attribute__((vector_size(16)));
	const vbyte code = (vbyte)codes, size = code & 7, negative = code > 7;
	const vbyte doubled = size + ((size - 4) & (size > 4)) + ((size == 7) & 2);
	return (vu)((doubled ^ negative) - negative + FP4_ZERO);
}

INLINE vi add_pairs(vshort v) { return ((vi)((vu)v << 16) >> 16) + ((vi)v >> 16); }
INLINE vshort even_products(vu codes, vu x) { return (vshort)(codes & 0x00ff00ff) * ((vshort)((vushort)x << 8) >> 8); }
INLINE vshort odd_products(vu codes, vu x) { return (vshort)((vushort)codes >> 8) * ((vshort)x >> 8); }

#define NARROW_DOT4 1
#define DOT8_OFFSET 0

INLINE vi dot4(vi sums, vu codes, vu x) { return (vi)((vshort)sums + even_products(codes, x) + odd_products(codes, x)); }
INLINE vi widen_dot4(vi sums) { return add_pairs((vshort)sums); }
INLINE vi dot8(vi sums, vu codes, vu x) { return sums + add_pairs(even_products(codes, x)) + add_pairs(odd_products(codes, x)); }
INLINE vi dot16(vi sums, vu w, vu x) { return sums + multiply_low_halves((vi)(w << 16) >> 16, x) + ((vi)w >> 16) * ((vi)x >> 16); }
