// The layout of a prepared row, for prepare.c and matmul.c.
//
// A term of 8-bit activations is its codes and then the headers of its blocks, each in whole cache lines.
// An outlier leaves the other activations of its block only a few levels, so what the first term misses is
// then quantized as a second. Such a row has both terms, and then a bit for each block that has a second.
#ifndef CK_PREPARE_H
#define CK_PREPARE_H

#include "ops.h"

static inline const ck_tiles *ck_tiles_of(const ck_kernels *k, const ck_matrix *m) { return &k->tiles[m->format == CK_BF12 ? CK_BF16 : m->format]; }
static inline size_t ck_input_bytes(int input) { return input == CK_INPUT_INT8 ? 1 : input == CK_INPUT_BF16 ? 2 : 4; }
static inline size_t ck_code_bytes(const ck_matrix *m) { return ck_round_up(m->packed_inputs, CK_LINE); }

static inline size_t ck_term_bytes(const ck_matrix *m) {
	return ck_code_bytes(m) + ck_round_up(m->packed_inputs / m->block * sizeof(ck_block_header), CK_LINE);
}

static inline ck_block_header *ck_headers_of(const ck_matrix *m, const char *term) { return (ck_block_header *)(term + ck_code_bytes(m)); }
static inline int ck_mask_words(const ck_matrix *m) { return ck_ceil_div(m->packed_inputs / m->block, 64); }
static inline uint64_t *ck_mask_of(const ck_matrix *m, const char *row) { return (uint64_t *)(row + 2 * ck_term_bytes(m)); }

#endif
