// Multiplying queries by the keys of a page, and their weights by its values.
#include <string.h>

#include "pages.h"

static int has_codes(const ck_reader *r) { return r->a->format == CK_INT8; }

// A query for an 8-bit cache is in two parts, each with a line for its scale.
static size_t rest_at(const ck_reader *r) { return r->a->padded_head_size * r->tiles->input_bytes + CK_LINE; }

void ck_start_reading(ck_reader *r, const ck_attention *a, int rows) {
	r->a = a, r->tiles = &a->k->pages[a->format], r->planes = ck_planes_of(a->format, a->head_size, a->rest);
	r->query_stride = ck_round_up(rest_at(r) + ck_round_up(a->rest, CK_STRIP) * r->tiles->input_bytes + has_codes(r) * CK_LINE, CK_LINE);
	r->lane_bytes = a->format == CK_F16 && !r->tiles->expand ? 2 : 4;
	r->passes = ck_ceil_div(rows, r->tiles->wide.max_rows);
	r->tile = (ck_tile){0};
}

// Prepares some features and then some more, padded with zeros.
static void prepare_features(const ck_reader *r, char *to, const float *first, int count, const float *more, int more_count) {
	float joined[CK_MAX_KEY_SIZE], *x = r->tiles->prepare ? joined : (float *)to;
	const int n = count + more_count, padded = ck_round_up(n, CK_STRIP);
	memcpy(x, first, count * sizeof(float));
	if (more_count) memcpy(x + count, more, more_count * sizeof(float));
	if (!r->tiles->prepare) return;
	memset(x + n, 0, (padded - n) * sizeof(float));
	if (has_codes(r)) ck_hadamard(x, padded);
	r->tiles->prepare(to, x, NULL, padded);
}

void ck_set_query(ck_reader *r, int row, const float *query, const float *rest) {
	char *to = r->queries + row * r->query_stride;
	prepare_features(r, to, query, r->a->head_size, rest, has_codes(r) ? 0 : r->a->rest);
	if (has_codes(r) && r->a->rest) prepare_features(r, to + rest_at(r), rest, r->a->rest, NULL, 0);
}

typedef uint16_t eight_halves __attribute__((vector_size(16)));

// Three perfect shuffles transpose eight rows of eight.
static void transpose_halves(uint16_t *to, int to_stride, const uint16_t *from) {
	eight_halves rows[8], mixed[8];
	_Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) memcpy(&rows[i], from + i * CK_PANEL, sizeof rows[i]);
	_Pragma("GCC unroll 3") for (int round = 0; round < 3; round++) {
		_Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) {
			const eight_halves a = rows[i], b = rows[i + 4];
			mixed[2 * i] = (eight_halves){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
			mixed[2 * i + 1] = (eight_halves){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
		}
		_Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) rows[i] = mixed[i];
	}
	_Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) memcpy(to + i * to_stride, &rows[i], sizeof rows[i]);
}

static void floats_as_values(const ck_attention *a, char *to, const char *keys) {
	const int size = a->head_size, width = a->padded_head_size;
	int d = 0;
	for (; a->format == CK_F16 && d + 8 <= size; d += 8) {
		for (int slot = 0; slot < CK_PANEL; slot += 8) transpose_halves((uint16_t *)to + slot * width + d, width, (const uint16_t *)keys + d * CK_PANEL + slot);
	}
	for (int slot = 0; d < size && slot < CK_PANEL; slot++) {
		for (int i = d; i < size; i++) {
			if (a->format == CK_F32) ((float *)to)[slot * width + i] = ((const float *)keys)[i * CK_PANEL + slot];
			else ((uint16_t *)to)[slot * width + i] = ((const uint16_t *)keys)[i * CK_PANEL + slot];
		}
	}
}

typedef uint32_t four_words __attribute__((vector_size(16), aligned(4), may_alias));

// In both layouts, sixteen bytes hold four features of four tokens: a word is a token in one, and a feature in the other.
static void codes_as_values(const ck_attention *a, char *to, const char *keys) {
	const int width = a->padded_head_size;
	const four_words even = {0xffff0000, 0xffff, 0xffff0000, 0xffff}, first = {0xff00ff00, 0xff00ff00, 0x00ff00ff, 0x00ff00ff};
	for (int d = 0; d < width; d += 4) {
		for (int slot = 0; slot < CK_PANEL; slot += 4) {
			// Neighbouring words trade halves, and then words two apart trade bytes.
			four_words w = *(const four_words *)(keys + d * CK_PANEL + 4 * slot), other = {w[1], w[0], w[3], w[2]};
			w = (w & ~even) | ((other << 16 | other >> 16) & even);
			other = (four_words){w[2], w[3], w[0], w[1]};
			*(four_words *)(to + slot * width + 4 * d) = (w & ~first) | (((other << 8 & 0xff00ff00) | (other >> 8 & 0x00ff00ff)) & first);
		}
	}
}

// Returns rungs as the tiles read them. Those that are expanded get zeros up to a multiple of CK_STRIP rungs.
static const char *expanded(const ck_reader *r, char *to, const char *from, int rungs, int width) {
	if (!r->tiles->expand) return from;
	r->tiles->expand(to, from, rungs * width);
	memset(to + 4 * rungs * width, 0, 4 * (-rungs & (CK_STRIP - 1)) * width);
	return to;
}

void ck_open_page(ck_reader *r, const char *head, const char *next, int slots) {
	const ck_attention *a = r->a;
	const size_t scales_at = r->planes.first + r->planes.second;
	// Laying out the values of latent attention anew halves its cache.
	if (a->rest) (has_codes(r) ? codes_as_values : floats_as_values)(a, r->latents, head);
	r->keys = expanded(r, r->expanded_keys, head, a->head_size + a->rest, CK_PANEL);
	r->values = expanded(r, r->expanded_values, a->rest ? r->latents : head + r->planes.first, slots, a->padded_head_size);
	r->scales = (const float *)(head + scales_at), r->next = next;
	for (size_t at = scales_at; at < r->planes.all; at += CK_LINE) __builtin_prefetch(next + at);
}

// Runs t over `width` outputs, in wide strips and then in narrow ones. The pass fetches its share of the bytes
// that lie where the tile's own do, but in the next page.
static inline void run_strips(const ck_reader *r, ck_pass pass, ck_tile *t, int width, size_t at, size_t bytes) {
	const ck_tiles *tiles = &r->tiles->wide;
	const int height = ck_height(pass.count);
	t->rows = pass.count, t->w_stride = width * r->lane_bytes;
	t->ahead = r->next + at + (uint32_t)bytes * pass.index / r->passes;
	t->ahead_stride = bytes ? ck_ceil_div(r->tiles->expand ? CK_LINE / 2 : CK_LINE, r->passes) : 0;
	for (int done = 0; done < width;) {
		if (width - done < tiles->width[height]) tiles = &r->tiles->narrow;
		const int strip = tiles->width[height];
		tiles->run[height](t);
		t->w += strip * r->lane_bytes;
		t->ahead += strip * r->lane_bytes * t->rungs * t->ahead_stride / CK_LINE;
		if (t->grid) t->grid += strip * sizeof(float);
		t->init += strip, t->y += strip;
		done += strip;
	}
}

// Adds the scores of one plane of keys. A tile of codes finds a row's scale after its inputs.
static inline void score_plane(ck_reader *r, ck_pass pass, int plane) {
	static const float zeros[CK_PANEL];
	const ck_attention *a = r->a;
	const size_t at = plane * r->planes.first;
	const size_t bytes = plane ? r->planes.second : r->planes.first + (a->rest && !has_codes(r) ? r->planes.second : 0);
	ck_tile *t = &r->tile;
	t->w = r->keys + at, t->grid = has_codes(r) ? (const char *)(r->scales + plane * CK_PANEL) : NULL;
	t->rungs = has_codes(r) ? (int)(bytes / (4 * CK_PANEL)) : a->head_size + a->rest, t->headers_at = 4 * t->rungs * r->tiles->input_bytes;
	t->x = r->queries + pass.row * r->query_stride + (plane ? rest_at(r) : 0), t->x_stride = r->query_stride;
	t->y = r->scores, t->y_stride = CK_PANEL;
	t->init = plane ? t->y : zeros, t->init_stride = plane * CK_PANEL;
	run_strips(r, pass, t, CK_PANEL, at, bytes);
}

void ck_score_keys(ck_reader *r, ck_pass pass) {
	score_plane(r, pass, 0);
	if (has_codes(r) && r->a->rest) score_plane(r, pass, 1);
}

// Later slots hold stale numbers. Floats must not be touched, even with a weight of 0, and codes may.
void ck_add_values(ck_reader *r, ck_pass pass, int slots, float *out, size_t stride) {
	const ck_attention *a = r->a;
	ck_tile *t = &r->tile;
	t->w = r->values, t->grid = NULL, t->rungs = has_codes(r) ? ck_ceil_div(slots, 4) : slots;
	t->x = (char *)r->scores, t->x_stride = CK_PANEL * sizeof(float);
	t->init = t->y = out, t->init_stride = t->y_stride = stride;
	if (r->tiles->prepare) {
		const float *factors = !has_codes(r) ? NULL : a->rest ? r->scales : r->scales + CK_PANEL;
		t->x = r->weights, t->headers_at = CK_PANEL * r->tiles->input_bytes, t->x_stride = t->headers_at + CK_LINE;
		for (int i = 0; i < pass.count; i++) r->tiles->prepare(r->weights + i * t->x_stride, r->scores + i * CK_PANEL, factors, CK_PANEL);
	}
	run_strips(r, pass, t, a->padded_head_size, r->planes.first, a->rest ? 0 : r->planes.second);
}
