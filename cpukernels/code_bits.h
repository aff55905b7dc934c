// Where the bits of a code lie in a rung. A rung has one, three or five 32-bit words for each output, and byte i of
// each word belongs to input i of a quad of inputs. The words of a strip of outputs lie together, a line each.
#ifndef CK_CODE_BITS_H
#define CK_CODE_BITS_H

#include "kernels.h"

// Some bits of a code. They lie `shift` places higher in their byte than in the code.
typedef struct {
	int word, shift;
	uint8_t mask;
} ck_code_piece;

enum { CK_CODE_PIECES = 3 };

// Most quads have the low bits of a word, and the others share the bits that are left.
static inline __attribute__((always_inline)) ck_code_piece ck_piece_of(int bits, int quad, int piece) {
	static const ck_code_piece last_of_six[CK_CODE_PIECES] = {{0, 6, 0x03}, {1, 4, 0x0c}, {2, 2, 0x30}};
	static const ck_code_piece last_of_five[3][CK_CODE_PIECES] = {
		{{0, 5, 0x07}, {3, 2, 0x18}},
		{{1, 5, 0x07}, {4, 2, 0x18}},
		{{2, 5, 0x07}, {3, 4, 0x08}, {4, 3, 0x10}},
	};
	if (bits == 6 && quad == 3) return last_of_six[piece];
	if (bits == 5 && quad >= 5) return last_of_five[quad - 5][piece];
	return (ck_code_piece){bits == 4 ? 0 : quad, bits == 4 ? 4 * quad : 0, piece == 0 ? (1 << bits) - 1 : 0};
}

static inline int ck_rung_words(int bits) { return bits == 5 ? 5 : bits == 6 ? 3 : 1; }

static inline int ck_word_offset(int bits, unsigned lane, int word) {
	return ck_rung_words(bits) == 1 ? 4 * lane : (lane / CK_STRIP * ck_rung_words(bits) + word) * CK_LINE + lane % CK_STRIP * 4;
}

// The levels of TABLE4, each plus CK_TABLE4_ZERO.
#define CK_TABLE4_LEVELS 1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241
enum { CK_TABLE4_ZERO = 128, CK_NESTED6_ZERO = 32 };

#endif
