// Turning columns of 64 float weights into rungs.
#include "code_bits.h"
#include "vector_grid.h"

static int all_finite(const float *x, int n) {
	vf poison = {0};
	for (int i = 0; i < n; i += LANES) poison = (vf)((vu)poison | (vu)(load(x + i) * 0.0f));
	float sum = lane_sum(poison);
	return sum == sum;
}

static void encode_bf16(char *rungs, const float *columns, int inputs) {
	for (int k = 0; k < inputs; k += 2, columns += 2 * CK_PANEL, rungs += 4 * CK_PANEL) {
		for (int i = 0; i < CK_PANEL; i += LANES) {
			store_u(rungs + 4 * i, round_to_bf16(load(columns + i)) >> 16 | round_to_bf16(load(columns + CK_PANEL + i)));
		}
	}
}

INLINE void encode_codes_of(char *rungs, const float *columns, int inputs, int bits) {
	const int words = ck_rung_words(bits), per_rung = 32 * words / bits;
	for (int k = 0; k < inputs; k += per_rung, columns += per_rung * CK_PANEL, rungs += 4 * words * CK_PANEL) {
		for (int lane = 0; lane < CK_PANEL; lane += LANES) {
			vu packed[5] = {{0}};
			UNROLLED for (int quad = 0; quad < per_rung / 4; quad++) {
				vu codes = {0};
				UNROLLED for (int j = 0; j < 4; j++) codes |= (vu)truncate_to_int(load(columns + (4 * quad + j) * CK_PANEL + lane)) << 8 * j;
				UNROLLED for (int i = 0; i < CK_CODE_PIECES; i++) {
					const ck_code_piece p = ck_piece_of(bits, quad, i);
					packed[p.word] |= (codes & p.mask * 0x01010101u) << p.shift;
				}
			}
			UNROLLED for (int word = 0; word < words; word++) store_u(rungs + ck_word_offset(bits, lane, word), packed[word]);
		}
	}
}

static void encode_codes(char *rungs, const float *columns, int inputs, int bits) {
	switch (bits) {
	case 4: encode_codes_of(rungs, columns, inputs, 4); break;
	case 5: encode_codes_of(rungs, columns, inputs, 5); break;
	case 6: encode_codes_of(rungs, columns, inputs, 6); break;
	default: encode_codes_of(rungs, columns, inputs, 8);
	}
}

static void encode_bytes(char *rungs, const float *codes, int n) {
	for (int i = 0; i < n; i += LANES) store_bytes(rungs + i, (vi)((vu)truncate_to_int(load(codes + i)) << 24) >> 24);
}

static void fill_pack(ck_kernels *k) {
	k->all_finite = all_finite;
	k->encode_bf16 = encode_bf16;
	k->encode_codes = encode_codes;
	k->encode_bytes = encode_bytes;
	k->quantize = quantize;
}
