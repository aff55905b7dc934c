// bf16 in 12 bits, without loss. Nearly all weights of a panel lie within 16 binades, so a weight
// is its sign and an 11-bit distance from the panel's base. The few others are patched in from a
// list as their rung is expanded, which gives back the very bits of the plain format.
//
// A BF16 rung is four lines of 32 words. A BF12 rung keeps the first three, each word with its
// sign in bit 15 and its distance in bits 0-10. Their bits 11-14 hold the word of the fourth line.

#define BOTH(half) (0x10001u * (half))

// Returns vector v of the BF16 rung.
INLINE vu expand_bf12(const char *rung, int v, vu bases) {
	const int line = v * 4 * LANES / CK_LINE, at = v * 4 * LANES % CK_LINE;
	if (line < 3) return (load_u(rung + line * CK_LINE + at) & BOTH(0x87ff)) + bases;
	vu a = load_u(rung + at), b = load_u(rung + CK_LINE + at), c = load_u(rung + 2 * CK_LINE + at);
	return ((a >> 11 & BOTH(0xf)) | (b >> 7 & BOTH(0xf0)) | (c >> 3 & BOTH(0x700)) | (c << 1 & BOTH(0x8000))) + bases;
}

#ifndef USE_BF16
static int shrink_bf12(char *to, const char *from, int rungs, uint32_t base, uint32_t *outside) {
	int count = 0;
	for (int rung = 0; rung < rungs; rung++, from += 4 * CK_LINE, to += 3 * CK_LINE) {
		vu strays = {0};
		UNROLLED for (int i = 0; i < CK_LINE; i += 4 * LANES) {
			vu words[4];
			UNROLLED for (int line = 0; line < 4; line++) {
				vu plain = load_u(from + line * CK_LINE + i);
				// Bit 15 stops a borrow from crossing into the next word.
				vu distance = ((plain | BOTH(0x8000)) - BOTH(base)) ^ BOTH(0x8000);
				strays |= distance & BOTH(0xf800);
				words[line] = (distance & BOTH(0x7ff)) | (plain & BOTH(0x8000));
			}
			vu d = words[3];
			store_u(to + i, words[0] | (d & BOTH(0xf)) << 11);
			store_u(to + CK_LINE + i, words[1] | (d & BOTH(0xf0)) << 7);
			store_u(to + 2 * CK_LINE + i, words[2] | (d & BOTH(0x700)) << 3 | (d & BOTH(0x8000)) >> 1);
		}
		if (lane_max(to_float((vi)(strays >> 1))) == 0) continue;
		for (int i = 0; i < 2 * CK_PANEL; i++) {
			uint16_t word;
			memcpy(&word, from + 2 * i, sizeof word);
			if ((word & 0x7fffu) - base > 0x7ff) outside[count++] = rung * 2 * CK_PANEL + i;
		}
	}
	return count;
}
#endif
