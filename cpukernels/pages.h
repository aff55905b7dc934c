// The layouts of the KV cache, and what attention.c does with one KV head of one page.
//
// A page holds 64 tokens. A head has two planes, laid out so that both products of attention are ordinary tiles.
//
//   cache     first plane            second plane                   and then
//   F32, F16  keys [features][64]    values [64][padded features]
//   INT8      keys [padded/4][64][4] values [64/4][padded][4]       scales [2][64], by plane and token
//
// In latent attention the keys are the values too, and the second plane has the keys' rests, laid out as keys.
// An 8-bit head is stored after a Hadamard transform, which spreads a large feature over all the others.
#ifndef CK_PAGES_H
#define CK_PAGES_H

#include "ops.h"

enum {
	CK_MAX_HEAD_SIZE = 512,
	CK_MAX_KEY_SIZE = CK_MAX_HEAD_SIZE + 128,
	CK_BLOCK_ROWS = 96, // queries that share the passes over the pages
	CK_MAX_INPUT_BYTES = 12,
};

typedef struct {
	size_t first, second, all;
} ck_planes;

static inline ck_planes ck_planes_of(int format, int head_size, int rest) {
	const int codes = format == CK_INT8, padded = ck_round_up(head_size, CK_STRIP);
	const size_t column = CK_PANEL * (codes ? 1 : format == CK_F16 ? 2 : 4);
	const size_t first = column * (codes ? padded : head_size);
	const size_t second = column * (!rest ? padded : codes ? ck_round_up(rest, CK_STRIP) : rest);
	return (ck_planes){first, second, first + second + codes * 2 * CK_PANEL * sizeof(float)};
}

// Stores a token's key, and its value or the rest of its key. If the cache cannot hold them, the token's score
// becomes NaN, so that every token which sees it has no result. Tokens which do not see it keep theirs.
void ck_store_token(const ck_attention *, char *head, int slot, const float *key, const float *other);
// Is its own inverse. n is a multiple of CK_STRIP.
void ck_hadamard(float *x, int n);

// Takes a block of queries through pages. It lives in a thread's scratch.
typedef struct {
	const ck_attention *a;
	const ck_page_tiles *tiles;
	ck_planes planes;
	size_t query_stride, lane_bytes; // lane_bytes are those of one output in one rung
	int passes;                      // over each page, which share the fetching of the next
	// The page in hand, as the tiles read it.
	const char *keys, *values, *next;
	const float *scales;
	_Alignas(CK_LINE) float scores[CK_MAX_UNIT_ROWS * CK_PANEL];
	char weights[CK_MAX_UNIT_ROWS * (CK_PANEL * CK_MAX_INPUT_BYTES + CK_LINE)];
	char queries[CK_BLOCK_ROWS * (CK_MAX_KEY_SIZE * CK_MAX_INPUT_BYTES + CK_LINE)];
	char latents[CK_PANEL * CK_MAX_HEAD_SIZE * 4]; // laid out as values
	char expanded_keys[CK_PANEL * CK_MAX_KEY_SIZE * 4], expanded_values[CK_PANEL * CK_MAX_HEAD_SIZE * 4];
	ck_tile tile; // kept from page to page, as clearing one takes a good part of a page's time
} ck_reader;

// Some of the block's rows, which make one of the passes.
typedef struct {
	int index, row, count;
} ck_pass;

void ck_start_reading(ck_reader *, const ck_attention *, int rows);
void ck_set_query(ck_reader *, int row, const float *query, const float *rest);
// Only so many slots are in use. The next page will be prefetched.
void ck_open_page(ck_reader *, const char *head, const char *next, int slots);
// Sets the reader's scores.
void ck_score_keys(ck_reader *, ck_pass);
// Adds the values of the first slots to out, with the reader's scores as their weights.
void ck_add_values(ck_reader *, ck_pass, int slots, float *out, size_t stride);

#endif
