// A row of activations in the form that a matrix's tiles read.
#include <string.h>

#include "prepare.h"

enum { OUTLIER_RATIO = 24 }; // to the row's mean magnitude; a normal sample of any size stays below 8

size_t ck_prepared_stride(const ck_kernels *k, const ck_matrix *m) {
	const int input = ck_tiles_of(k, m)->input;
	size_t bytes = input == CK_INPUT_INT8 ? ck_term_bytes(m) : ck_input_bytes(input) * ck_round_up(m->packed_inputs, CK_LINE);
	if (m->outliers) bytes = 2 * bytes + ck_mask_words(m) * sizeof(uint64_t);
	return ((bytes / CK_LINE + 1) | 1) * CK_LINE; // an odd number of lines spreads a tile's rows over the cache sets
}

int ck_prepare_alike(const ck_kernels *k, const ck_matrix *a, const ck_matrix *b) {
	return ck_tiles_of(k, a)->input == ck_tiles_of(k, b)->input && a->inputs == b->inputs && a->packed_inputs == b->packed_inputs &&
	       a->lead == b->lead && a->block == b->block && a->outliers == b->outliers && a->order == b->order &&
	       ck_is_nested(a->format) == ck_is_nested(b->format);
}

static void to_codes(const ck_kernels *k, const ck_matrix *m, char *codes, ck_block_header *headers, const float *x, int n) {
	k->to_int8(codes, headers, x, n, m->block);
	if (!ck_is_nested(m->format)) return;
	for (int i = 0, blocks = n / m->block; i < blocks; i++) headers[i].minus_total = headers[i].scale * (int16_t)headers[i].minus_sum;
}

static void prepare_second_terms(const ck_kernels *k, const ck_matrix *m, char *first, const float *values, int from, int n, float outlier) {
	char *second = first + ck_term_bytes(m);
	for (int block = from / m->block; block < (from + n) / m->block; block++, values += m->block) {
		const float scale = ck_headers_of(m, first)[block].scale;
		ck_block_header *header = ck_headers_of(m, second) + block;
		*header = (ck_block_header){0}; // with a scale of 0 it adds nothing, whatever its codes
		if (!(127 * scale > outlier)) continue;
		float missed[CK_MAX_GROUP];
		for (int i = 0; i < m->block; i++) missed[i] = values[i] - scale * (int8_t)first[block * m->block + i];
		to_codes(k, m, second + block * m->block, header, missed, m->block);
		ck_mask_of(m, first)[block / 64] |= 1ull << block % 64;
	}
}

void ck_prepare(const ck_kernels *k, const ck_matrix *m, char *prepared, const float *x, int width, char *scratch) {
	enum { CHUNK = 4096 };
	const int input = ck_tiles_of(k, m)->input;
	float outlier = 0;
	if (m->outliers) {
		outlier = OUTLIER_RATIO * k->sum_abs(x, width) / width;
		memset(ck_mask_of(m, prepared), 0, ck_mask_words(m) * sizeof(uint64_t));
	}
	for (int from = 0; from < m->packed_inputs; from += CHUNK) {
		int n = ck_min(CHUNK, m->packed_inputs - from), start = from - m->lead;
		const float *values = (float *)scratch;
		if (m->order) {
			for (int i = 0; i < n; i++) ((float *)scratch)[i] = m->order[from + i] < 0 ? 0 : x[m->order[from + i]];
		} else if (start < 0 || start + n > m->inputs) {
			int first = ck_max(start, 0), end = ck_min(start + n, m->inputs);
			memset(scratch, 0, n * sizeof(float));
			if (end > first) memcpy((float *)scratch + (first - start), x + first, (end - first) * sizeof(float));
		} else {
			values = x + start;
		}
		char *to = prepared + ck_input_bytes(input) * from;
		switch (input) {
		case CK_INPUT_F32: memcpy(to, values, n * sizeof(float)); break;
		case CK_INPUT_BF16: k->to_bf16(to, values, n); break;
		default: to_codes(k, m, to, ck_headers_of(m, prepared) + from / m->block, values, n);
		}
		if (m->outliers) prepare_second_terms(k, m, prepared, values, from, n, outlier);
	}
	// Matrix units read whole lines.
	if (input == CK_INPUT_BF16) memset(prepared + 2 * m->packed_inputs, 0, -2 * m->packed_inputs & (CK_LINE - 1));
}
