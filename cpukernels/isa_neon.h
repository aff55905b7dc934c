// Primitives for NEON with sdot, and with i8mm and bf16 under USE_MMLA. Tiles fit 32 registers.
// internal/isamodel has a model of each instruction used here.
#define FLOAT_ROWS 6
#define FLOAT_VECTORS(rows) ((rows) == 1 ? 16 : (rows) == 2 ? 8 : 4)
#define BF12_ROWS 1
#define INT_ROWS 6
#define INT_VECTORS(rows) ((rows) <= 2 ? 8 : 4)
#define HELD_QUADS 16
#define PEAK_CHAINS 24
#include "isa_128.h"

// Defines a function that adds products to sums. With intrinsics, gcc would load so far ahead that the sums leave
// their registers, and would spend an instruction on spreading a lane which the product can read where it lies.
#ifndef CK_MODEL
#define PRODUCT(name, type, text) \
	INLINE type name(type sums, vu a, vu b) { \
		__asm__ volatile(text : "+w"(sums) : "w"(a), "w"(b)); \
		return sums; \
	}
PRODUCT(fmla_by_lane, vf, "fmla %0.4s, %1.4s, %2.s[0]")
PRODUCT(sdot_by_lane, vi, "sdot %0.4s, %1.16b, %2.4b[0]")
PRODUCT(bfdot_by_lane, vf, "bfdot %0.4s, %1.8h, %2.2h[0]")
PRODUCT(smmla, vu, "smmla %0.4s, %1.16b, %2.16b")
PRODUCT(bfmmla, vu, "bfmmla %0.4s, %1.8h, %2.8h")
#endif

#define INPUT_IN_ONE_LANE
INLINE vu load_input(const void *x) { return (vu){broadcast(x)[0]}; }
INLINE vf dot_f32(vf sums, vu w, vu x) { return fmla_by_lane(sums, w, x); }
INLINE vf dot_bf16(vf sums, vu w, vu x) { return bfdot_by_lane(sums, w, x); }
INLINE vf mul_add(vf a, vf b, vf c) { return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE vf f16_to_float(vhalf h) { return (vf)vcvt_f32_f16((float16x4_t)h); }
INLINE vhalf float_to_f16(vf v) { return (vhalf)vcvt_f16_f32((float32x4_t)v); }

// Each byte of the result is the one of the table that `places` names, or 0 for a place past 15.
INLINE vu look_up(vu table, vu places) { return (vu)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)places); }
INLINE vu load_bytes(const uint8_t *p) { return look_up(load_input(p), (vu)lane_numbers() | 0xffffff00); }
INLINE vu fp4_levels(vu codes) { return look_up(fp4_table(), codes); }

INLINE void load_fp8(vf pair[2], const char *p) {
	const uint16x8_t halves = (uint16x8_t)((vu)vmovl_s8((int8x8_t)load_half(p)) << FP8_SHIFT & FP8_MASK);
	pair[0] = f16_to_float((vhalf)vget_low_u16(halves));
	pair[1] = f16_to_float((vhalf)vget_high_u16(halves));
}

// Both factors of sdot are signed, so codes of 8 bits are centred.
#define NARROW_DOT4 0
#define DOT8_OFFSET 128
INLINE vi dot4(vi sums, vu codes, vu x) { return sdot_by_lane(sums, codes, x); }
INLINE vi dot8(vi sums, vu codes, vu x) { return sdot_by_lane(sums, codes ^ 0x80808080, x); }
INLINE vi widen_dot4(vi sums) { return sums; }

#define DOT16_BY_BYTES
INLINE vi dot16(vi sums, vu codes, vu x) { return sdot_by_lane(sums, codes, x); }

// Stores the low halves of the lanes as signed bytes. A low byte that reads as negative has borrowed from the high one.
INLINE void store_inputs(char *to, vi inputs) {
	const vu bytes = look_up(((vu)inputs + 128) ^ 128, (vu){0x0d050901, 0x0c040800});
	memcpy(to, &bytes, 8);
}
