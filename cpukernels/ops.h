// The operations that Go calls. Each runs on a pool's threads and allocates nothing.
#ifndef CK_OPS_H
#define CK_OPS_H

#include "kernels.h"

// pool.c

enum { CK_SCRATCH_BYTES = 512 << 10 };

typedef struct ck_pool ck_pool;
typedef void ck_task(const void *job, int index, char *scratch);

// The calling thread counts as the first of `threads`. cpus is NULL or has one entry a thread.
ck_pool *ck_pool_start(int threads, const int *cpus, long spin_ns);
void ck_pool_stop(ck_pool *);
int ck_pool_threads(const ck_pool *);
void ck_pool_run(ck_pool *, ck_task *, const void *job, int count);

// Rows of floats; stride counts floats.
typedef struct {
	int count, width, stride;
} ck_shape;

// Runs row(job, i, scratch) for each of `count` rows, on one thread if there is little to do.
void ck_pool_run_rows(ck_pool *, ck_task *row, const void *job, int count, int cost_per_row);

// pack.c and matmul.c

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

enum { CK_FROM_F32, CK_FROM_F16, CK_FROM_BF16, CK_FROM_CODES };

// Some rows of a matrix to pack. Strides count bytes.
typedef struct {
	const char *data;
	int type, rows;
	size_t row_stride, column_stride;
	const float *scales; // with CK_FROM_CODES: [rows][groups of the source]
	const uint8_t *zeros;
} ck_source;

typedef struct {
	int columns, first_column; // of the sources
	int group, symmetric;
	int finite; // floats too have to be; weights to quantize always do
	const float *importance; // NULL, or one a column
	uint32_t patch_capacity;
} ck_packing;

typedef struct {
	int bad_row; // -1, or a row that has to be finite and is not
	int too_many_patches;
	uint32_t patches;
} ck_packed;

ck_packed ck_pack(ck_pool *, const ck_kernels *, const ck_matrix *, const ck_source *, ck_packing);

static inline int ck_rung_inputs(int format) {
	return format == CK_INT4 ? 8 : format == CK_INT8 ? 4 : format == CK_F32 || format == CK_F16 ? 1 : 2;
}

static inline int ck_rung_bytes(int format) { return format == CK_F16 ? 128 : format == CK_BF12 ? 192 : 256; }
static inline int ck_grid_bytes(int format) { return format == CK_INT4 ? CK_INT4_GRID_BYTES : CK_INT8_GRID_BYTES; }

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

// unpack.c

// Sets row i of y to row ids[i] - first_id of the matrix, or to zero where it has no such row.
void ck_lookup(ck_pool *, const ck_kernels *, const ck_matrix *, float *y, ck_shape, const int32_t *ids, int first_id);
void ck_unpack_codes(const ck_matrix *, int row, uint8_t *codes, float *scales, uint8_t *zeros);

size_t ck_prepared_stride(const ck_kernels *, const ck_matrix *);
// Row i of y is the product of row pick[i] of x, or of row i without pick.
void ck_matmul(ck_pool *, const ck_kernels *, const ck_matrix *, float *y, ck_shape, const float *x, ck_shape x_shape,
               const int32_t *pick, void *prepared, int past_caches);

// attention.c

// Consecutive tokens of one sequence. pages is where its page numbers start in the page list.
typedef struct {
	int32_t row, count, position, pages;
} ck_span;

// A page holds 64 tokens. For each KV head it has the keys as [head_size][64], then the values as
// [64][padded head_size], so that both products of attention are ordinary tiles.
typedef struct {
	int format; // CK_F32 or CK_F16
	int head_size, padded_head_size;
	int first_head, heads, group; // query heads by global number; `group` of them share a KV head
	int kv_heads, window, coarse_slopes;
	float scale, soft_cap;
	size_t page_bytes;
	int spans, q_stride, k_stride, v_stride, y_stride;
} ck_attention;

void ck_attend(ck_pool *, const ck_kernels *, const ck_attention *, void *cache, const ck_span *, const int32_t *pages,
               const float *slopes, float *y, const float *q, const float *k, const float *v);

// rows.c

typedef struct {
	int unit; // features normalised together
	int centered;
	float eps;
	int whole_width; // with totals: the features that they cover
} ck_norm;

void ck_moments(const ck_kernels *, float *totals, const float *x, ck_shape);
void ck_normalize(ck_pool *, const ck_kernels *, ck_norm, float *y, ck_shape, const float *x, int x_stride,
                  const float *weight, const float *bias, const float *totals);
void ck_rotate(ck_pool *, const ck_kernels *, float *y, ck_shape, const float *x, int x_stride, const float *cos_sin,
               int head_size, int pairs, int interleaved);
void ck_activate(ck_pool *, const ck_kernels *, int fn, float *y, ck_shape, const float *x, int x_stride,
                 const float *times, int times_stride);
void ck_add(ck_pool *, const ck_kernels *, float *y, ck_shape, const float *base, int base_stride, const float *x,
            int x_stride, float by);
void ck_add_to_rows(ck_pool *, const ck_kernels *, float *y, int y_stride, const int32_t *rows, const float *x, ck_shape,
                    const float *weights);
void ck_clamp(ck_pool *, const ck_kernels *, float *y, ck_shape, const float *x, int x_stride, float limit);
float ck_max_of(const ck_kernels *, const float *x, int n);
float ck_sum_exp(const ck_kernels *, const float *x, int n, float minus);
void ck_to_floats(const ck_kernels *, float *y, const void *x, int type, size_t stride, int n);

// limits.c

void ck_read(ck_pool *, const ck_kernels *, void *data, size_t bytes, int fill);
double ck_peak(ck_pool *, const ck_kernels *, int input, long rounds);

#endif
