// The operations that Go calls or puts into phases. None allocates anything.
#ifndef CK_OPS_H
#define CK_OPS_H

#include "pool.h"

// pack.c

typedef struct {
	uint32_t base, first_patch, patches;
} ck_bf12_panel;

typedef struct {
	int format, outputs, inputs;
	// Quantized blocks lie on the whole matrix's grid, so a slice starts with `lead` unused inputs.
	int lead, packed_inputs;
	int block, first_block, group_shift, groups;
	int outliers; // whether blocks of activations with an outlier get a second term
	size_t panel_bytes;
	char *rungs, *grids;
	float *bias;
	int32_t *order; // NULL, or for each packed input the caller's input, -1 for none
	ck_bf12_panel *bf12;
	ck_patch *patches;
} ck_matrix;

// A panel's grids are followed by any factors of its blocks, or any windows.
static inline size_t ck_factors_at(const ck_matrix *m, int block) { return (2 * (size_t)m->groups + block) * ck_grid_bytes(m->format) / 2; }
static inline size_t ck_panel_grid_bytes(const ck_matrix *m) {
	if (m->format == CK_SHORT4 && m->groups > 0) return ck_factors_at(m, 0) + CK_PANEL * sizeof(uint16_t);
	return ck_factors_at(m, ck_is_nested(m->format) ? m->packed_inputs / m->block : 0);
}
static inline char *ck_grids_of(const ck_matrix *m, int panel) { return m->grids + panel * ck_panel_grid_bytes(m); }

enum { CK_FROM_F32, CK_FROM_F16, CK_FROM_BF16, CK_FROM_CODES };

// Some rows of a matrix to pack. Strides count bytes.
typedef struct {
	const char *data;
	int type, rows;
	size_t row_stride, column_stride;
	const float *scales; // with CK_FROM_CODES: [rows][groups of the source]
	const uint8_t *zeros; // only for INT8 and INT4
	// Only for nested scales. Factors are [rows][blocks of the source].
	const float *offsets;
	const int8_t *scale_factors, *offset_factors;
} ck_source;

// As in feedback.go. Each thread has two panels of floats with so many inputs.
typedef struct {
	int inputs;
	const int32_t *order;
	const float *factor;
	size_t stride;
	float *panels;
} ck_feedback;

typedef struct {
	int columns, first_column; // of the sources
	int group, symmetric;
	int finite; // floats too have to be; weights to quantize always do
	const float *importance; // NULL, or one a column
	uint32_t patch_capacity;
	ck_feedback feedback; // unless it has no inputs
} ck_packing;

typedef struct {
	int bad_row; // -1, or a row that has to be finite and is not
	int unfit_row; // -1, or a row with a scale that the format cannot hold
	int too_many_patches;
	uint32_t patches;
} ck_packed;

ck_packed ck_pack(ck_pool *, const ck_kernels *, const ck_matrix *, const ck_source *, ck_packing);

// Points a tile at some rungs of a BF12 panel. The blocks of a panel have to come in order.
static inline void ck_bf12_block(ck_tile *t, const ck_matrix *m, int panel, int first, int rungs) {
	const ck_bf12_panel *info = &m->bf12[panel];
	if (first == 0) {
		t->base = info->base;
		t->patch = m->patches + info->first_patch;
		t->patches_end = t->patch + info->patches;
	}
	while (t->patch < t->patches_end && t->patch->index < (uint32_t)first * 2 * CK_PANEL) t->patch++;
	t->first_rung = first;
	t->rungs = rungs;
	t->w = m->rungs + panel * m->panel_bytes + (size_t)first * ck_rung_bytes(CK_BF12);
	t->ahead = t->w + CK_STREAM_AHEAD;
}

// feedback.c

// Chooses the grid of the group whose turn comes after so many inputs, and replaces its columns of a panel of floats
// by their codes. The errors so far lie in a second panel after it.
void ck_quantize_with_feedback(const ck_kernels *, const ck_packing *, ck_grid_rules, int first, float *panel, float *scales, float *zeros, char *scratch);

// unpack.c

// Sets a token's row of y to row id - first_id of the matrix, or to zero where it has no such row.
typedef struct {
	const ck_kernels *k;
	ck_matrix m;
	ck_rows y;
	int first_id, key; // which of the step's keys
} ck_lookup_job;

void ck_lookup_row(const void *job, const ck_piece *);
void ck_unpack_codes(const ck_matrix *, int row, uint8_t *codes, float *scales, uint8_t *zeros);

// rows.c

// What most row operations share: y = f(x, other).
typedef struct {
	const ck_kernels *k;
	ck_rows y, x, other;
	int fn;
	float constant;
} ck_rows_job;

typedef struct {
	ck_rows_job rows; // other: the totals of a row that spans ranks
	int unit;         // features normalised together
	int centered;
	float eps;
	int whole_width; // with totals: the features that they cover
	const float *weight, *bias;
} ck_norm_job;

typedef struct {
	ck_rows_job rows; // other: cosines, then sines
	int head_size, pairs, interleaved;
} ck_rotate_job;

typedef struct {
	ck_rows_job rows;     // other: a factor a row, unless there are factors
	const float *factors; // one a feature, or a single one
	int single;
} ck_amplify_job;

// Those named for a row need it whole.
void ck_moments_row(const void *job, const ck_piece *);
void ck_normalize_row(const void *job, const ck_piece *);
void ck_rotate_row(const void *job, const ck_piece *);
void ck_scatter_row(const void *job, const ck_piece *);
void ck_activate_piece(const void *job, const ck_piece *);
void ck_add_piece(const void *job, const ck_piece *);
void ck_amplify_piece(const void *job, const ck_piece *);
void ck_clamp_piece(const void *job, const ck_piece *);
float ck_max_of(const ck_kernels *, const float *x, int n);
float ck_sum_exp(const ck_kernels *, const float *x, int n, float minus);
void ck_to_floats(const ck_kernels *, float *y, const void *x, int type, size_t stride, int n);

// experts.c

// One of a token's experts, and the row that the token has in the expert's run.
typedef struct {
	int32_t expert, row;
	float weight;
} ck_pick;

typedef struct {
	int32_t token, run;
} ck_routed_row;

typedef struct {
	int32_t index, first, count;
} ck_run;

// The runs are those that have rows, in order, and then one with none.
typedef struct {
	ck_pick *picks;
	ck_routed_row *rows;
	ck_run *runs;
} ck_routes;

// How many experts a token has, and whether each thread keeps the routes for itself.
typedef struct {
	int picks, own;
} ck_routing;

static inline size_t ck_routes_bytes(size_t rows) {
	return ((rows + 1) * (sizeof(ck_pick) + sizeof(ck_routed_row) + sizeof(ck_run)) / CK_LINE + 2) * CK_LINE;
}

static inline ck_routes ck_routes_of(ck_routing routing, const ck_thread *self) {
	const size_t rows = (size_t)self->step->tokens * routing.picks;
	ck_pick *picks = (ck_pick *)(self->step->routes + routing.own * self->index * ck_routes_bytes(rows));
	ck_routed_row *sorted = (ck_routed_row *)(picks + rows);
	return (ck_routes){picks, sorted, (ck_run *)(sorted + rows)};
}

// As Router in Go. Both vectors may be NULL.
typedef struct {
	const ck_kernels *k;
	int sigmoid, renormalize, groups, top_groups;
	float scale;
	const float *bias, *scales;
} ck_router;

typedef struct {
	ck_routing routing;
	ck_rows logits;
	ck_router router;
} ck_route_job;

typedef struct {
	ck_rows_job rows;
	ck_routing routing;
	int first, end; // of the experts that count
} ck_combine_job;

enum { CK_CHOOSING_FLOATS = 4 }; // of scratch, for each expert
void ck_choose(const ck_router *, ck_pick *, int count, const float *logits, int experts, float *scratch);
void ck_choose_row(const void *job, const ck_piece *);
void ck_combine_piece(const void *job, const ck_piece *);
extern const ck_work ck_sorting; // its phase has the number of experts as its width

// prepare.c

size_t ck_prepared_stride(const ck_kernels *, const ck_matrix *);
int ck_prepare_alike(const ck_kernels *, const ck_matrix *, const ck_matrix *);
void ck_prepare(const ck_kernels *, const ck_matrix *, char *prepared, const float *x, int width, char *scratch);

// matmul.c

// Some rows and some lanes of one panel's result. Lanes other than all need a single row.
typedef struct {
	const ck_matrix *m;
	int panel, rows, first_lane, end_lane;
	const char *x; // prepared
	float *y;
	size_t x_stride, y_stride;
	int past_caches;
} ck_block;

void ck_multiply(const ck_kernels *, const ck_block *, char *scratch);

// product.c

typedef struct {
	ck_matrix m;
	int64_t bytes;
	int column, from; // of y and of x
	int slot; // the parts of a run that are prepared alike share one
	int adapter; // of the tokens that it takes, or -1 for all
} ck_part;

typedef struct {
	const ck_kernels *k;
	const ck_part *parts;
	const int32_t *first_part; // of each run, and then the number of parts
	int runs;
	ck_routing routing; // without picks, all rows are run 0
	ck_rows y, x;
	int x_width;
	int by_token, by_ids; // a row of y comes from its token's row of x, or from the one that the step's ids name
	int lone;             // there is one token, and no phase of ck_prepare_row
	size_t prepared_stride;
	int past_caches;
} ck_product;

void ck_prepare_row(const void *job, const ck_piece *);
extern const ck_work ck_multiplying;

// attention.c

// Keys are split at the multiples of this, and the splits' results are merged in order.
enum { CK_SPLIT = 2 * CK_PANEL };

// The query heads of one KV head, for consecutive tokens of one sequence.
typedef struct {
	int32_t row, count, position;
	int32_t horizon; // its tokens see the keys up to here, if that is past their own
	int32_t pages; // where the sequence's page numbers start
	int32_t kv_head, first_head, heads;
	int32_t first_split, splits;
	// If threads share the item's keys, it has a partial result for each split of each query, and its
	// queries are among those to merge. Both count those of the items before it.
	int32_t shares_keys, partials, merged;
	int32_t slices; // into which its queries are cut as well, at all splits but the last
	int64_t cost_before;
} ck_attention_item;

// The work of the layers that differ only in where their part of a page lies.
typedef struct ck_attention_plan {
	const ck_attention_item *items; // and one more, which has the totals
	int count;
	char *cache;
	size_t page_bytes;
	const int32_t *pages;
	int64_t cache_bytes;
} ck_attention_plan;

// pages.h has the layout of a page.
typedef struct {
	const ck_kernels *k;
	int plan;
	size_t page_offset;
	int format; // CK_F32, CK_F16 or CK_INT8
	int head_size, padded_head_size, rest;
	int window, coarse_slopes;
	float scale, soft_cap;
	const float *slopes, *sinks;
	ck_rows y, q, query_rests, keys, key_rests, values;
	int stores; // there is one token, which no phase of ck_storing has stored
} ck_attention;

// A partial result is a padded head, and then its largest score and the sum of its weights.
static inline int ck_partial_floats(int padded_head_size) { return padded_head_size + CK_LINE / sizeof(float); }

extern const ck_work ck_storing, ck_attending, ck_merging;

// recurrence.c

// A layer's part of each page of one of the step's caches. A page holds a state as it was after the
// page's latest token, and a span need not have those that it passes.
typedef struct {
	int cache;
	size_t offset;
} ck_place;

// The state is the latest inputs, as [taps - 1][width]. The weights are [taps][width].
typedef struct {
	ck_rows_job rows;
	ck_place place;
	const float *weights, *bias;
	int taps;
} ck_convolution;

// The state is [heads][strips][key_size][CK_STATE_STRIP]. Head h reads key head (in_group + h) / group.
typedef struct {
	const ck_kernels *k;
	ck_place place;
	ck_rows y, queries, keys, values, steps, betas;
	const float *log_rates, *step_biases, *skips;
	int heads, in_group, group, key_size, value_size;
	float least_step, most_step;
} ck_recurrence;

enum { CK_MAX_TAPS = 16 };

extern const ck_work ck_convolving, ck_recurring; // the phase of the first has the features as its width

// peers.c

typedef struct {
	const ck_kernels *k;
	ck_rows x;
	int width;
} ck_sum_job;

// A sum is a post and a sum or, to read less, a post, a post of some rows' sums and their collection.
void ck_post_piece(const void *job, const ck_piece *);
void ck_sum_piece(const void *job, const ck_piece *);
void ck_post_sum_piece(const void *job, const ck_piece *);
void ck_collect_piece(const void *job, const ck_piece *);

// logits.c

enum {
	CK_SUMMARY_CHUNK = 4096,
	CK_SHORTENING = 6, // a search copies the tokens that are left once they are this many times fewer
};

typedef struct {
	int top_k;
	double temperature, top_p, min_p;
} ck_filters;

// Writes the largest number of each chunk of each row, and the sum of the exponentials of all less that.
void ck_summarize(ck_pool *, const ck_kernels *, const float *x, int rows, int width, size_t stride, float *results);
// The scratch has n + 4 · (n / CK_SHORTENING + 1) floats.
int ck_best(const ck_kernels *, const float *scores, int n, int most, int32_t *ids, float *scratch);
int ck_draw(const ck_kernels *, const float *scores, int n, ck_filters, double chance, float *scratch);

// each.c

void ck_run_go_tasks(ck_pool *, uintptr_t handle, int count);

// limits.c

void ck_read(ck_pool *, const ck_kernels *, void *data, size_t bytes, int fill);
double ck_peak(ck_pool *, const ck_kernels *, int input, long rounds, int threads);

#endif
