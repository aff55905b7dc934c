// The one argument of each kernel, and the shapes of their blocks. Go, NVRTC and the test driver
// all read this file, so they cannot disagree.
#ifndef ARGUMENTS_H
#define ARGUMENTS_H

#ifdef __cplusplus
#define ON_DEVICE(type) type *
#else
#define ON_DEVICE(type) unsigned long long
#endif

enum {
	THREADS = 256,
	MAX_ROWS = 256, // of a step

	// A matrix has the layout of cpukernels/kernels.h.
	PANEL = 64,
	RUN = 32, // inputs that always share a group; a product's activations come in whole runs
	STRIP = 32, // outputs of a block of a streaming product
	STREAM_ROWS = 4,
	TILE_ROWS = 64,

	PAGE = 64,
	ATTENTION_WARPS = 4,
	SPAN_ROWS = 4,
	// Wider heads have kernels of their own, of which fewer blocks fit a processor.
	NARROW_HEAD = 256,
	WIDE_HEAD = 512,
	MAX_REST = 128, // of a key beside a latent
};

// In the order of cpukernels.
enum { SILU, GELU, GELU_TANH, QUICK_GELU, RELU, RELU_SQUARED, TANH, SIGMOID, IDENTITY };

// An operand that is left out has no data.
typedef struct {
	ON_DEVICE(float) data;
	int stride;
} rows;

typedef struct {
	ON_DEVICE(const char) panels;
	ON_DEVICE(const char) grids;
	ON_DEVICE(const float) bias;
	// Packed input i multiplies activation order[i], or without an order activation i - lead, and
	// belongs to group (in_group + i) >> group_shift.
	ON_DEVICE(const int) order;
	int outputs, inputs, packed_inputs, lead, in_group, group_shift, groups;
} matrix;

typedef struct {
	matrix w;
	rows y, x;
	int count;
} product_arguments;

typedef struct {
	matrix w;
	rows y;
	int first_panel;
} expand_arguments;

// For row i of y, pick[i] names a row of x or, in a lookup, of w.
typedef struct {
	matrix w;
	rows y, x;
	int pick[MAX_ROWS];
} pick_arguments;

typedef struct {
	rows y, x, other;
	int width, fn;
	float by;
} elementwise_arguments;

typedef struct {
	rows y, x, factors;
	int width, single;
} amplify_arguments;

typedef struct {
	rows y, x;
	int width;
	int to[MAX_ROWS];
	float by[MAX_ROWS];
} scatter_arguments;

typedef struct {
	rows y, x, totals;
	ON_DEVICE(const float) weight;
	ON_DEVICE(const float) bias;
	int unit, whole_width, centered;
	float eps;
} norm_arguments;

typedef struct {
	rows y, x, angles;
	int width, head_size, pairs, interleaved;
} rotate_arguments;

// As cpukernels.Span.
typedef struct {
	int row, count, position, pages;
} span;

typedef struct {
	rows y, q, k, v, query_rests, key_rests;
	ON_DEVICE(const span) spans;
	ON_DEVICE(char *const) pages;
	ON_DEVICE(const float) slopes;
	ON_DEVICE(const float) sinks;
	// With several splits, each takes some of a sequence's pages and leaves its result here: a head of
	// unscaled outputs, the largest score and the sum of the weights.
	ON_DEVICE(float) partials;
	long long page_offset;
	int splits, head_size, padded_head_size, rest, first_head, heads, group, window, coarse_slopes;
	float scale, soft_cap;
} attention_arguments;

typedef struct {
	ON_DEVICE(const char) data;
	ON_DEVICE(unsigned) result;
	long long pieces;
} read_arguments;

#endif
