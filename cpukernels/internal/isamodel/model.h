// What the models of all instruction sets share.
#define CK_MODEL
#include <math.h>
#include <stdint.h>
#include <string.h>

#define MODEL static __attribute__((noinline, unused))
#define EACH(n) for (int i = 0; i < (n); i++)
#define VECTOR(name, type, bytes) typedef type name __attribute__((vector_size(bytes)))

// Defines an intrinsic whose result has n lanes of the given type, with lane i equal to `lane`.
#define LANEWISE(result, name, parameters, type, n, lane) \
	MODEL result name parameters { \
		type r; \
		EACH(n) r[i] = lane; \
		return (result)r; \
	}

#define HELPER static inline __attribute__((always_inline))

HELPER float flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

HELPER float from_bf16_word(uint32_t word) {
	float x;
	word <<= 16;
	memcpy(&x, &word, sizeof x);
	return flush(x);
}

MODEL float from_f16_word(uint16_t h) {
	int exponent = h >> 10 & 31, mantissa = h & 1023;
	float x = exponent == 31 ? (mantissa ? NAN : INFINITY) : ldexpf(exponent ? mantissa + 1024 : 2 * mantissa, exponent - 25);
	return h >> 15 ? -x : x;
}

MODEL uint16_t to_f16_word(float x) {
	uint16_t sign = signbit(x) ? 0x8000 : 0;
	x = fabsf(x);
	if (!(x < 65520)) return sign | (isnan(x) ? 0x7e00 : 0x7c00);
	int exponent = x < 0x1p-14f ? -14 : ilogbf(x);
	return sign | (((exponent + 14) << 10) + (int)rintf(ldexpf(x, 10 - exponent)));
}
