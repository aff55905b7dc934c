// Choosing codes so that later inputs make up for the errors of earlier ones, as GPTQ does.
#include <string.h>

#include "ops.h"

typedef float column[CK_PANEL];

// Sets, for each of a group's inputs, the weighted sum of the errors of all earlier groups.
static void carry_errors(const ck_kernels *k, const ck_feedback *f, column *errors, int first, int group, column *carried, char *scratch) {
	const ck_matrix earlier = {.format = CK_F32, .outputs = CK_PANEL, .inputs = first, .packed_inputs = first, .rungs = (char *)errors};
	const ck_block block = {
		.m = &earlier, .rows = group, .end_lane = CK_PANEL, .y = carried[0], .y_stride = CK_PANEL,
		.x = (const char *)(f->factor + first * f->stride), .x_stride = f->stride * sizeof(float),
	};
	ck_multiply(k, &block, scratch);
}

// Adds to one input's column the earlier columns of its group, each times its coefficient and a sign.
static void add_earlier(const ck_kernels *k, float *to, column *columns, const float *coefficients, int count, float sign) {
	for (int i = 0; i < count; i++) k->add_scaled(to, to, columns[i], CK_PANEL, sign * coefficients[i]);
}

static void round_column(float *restrict codes, float *restrict weights, const float *scales, const float *zeros, float top) {
	const float rounder = 0x1.8p23f;
	for (int i = 0; i < CK_PANEL; i++) {
		float code = weights[i] / scales[i] + zeros[i];
		code = code > 0 ? code : 0;
		codes[i] = ((code < top ? code : top) + rounder) - rounder;
		weights[i] = scales[i] * (codes[i] - zeros[i]);
	}
}

void ck_quantize_with_feedback(const ck_kernels *k, const ck_packing *how, ck_grid_rules rules, int first, float *panel, float *scales, float *zeros, char *scratch) {
	const ck_feedback *f = &how->feedback;
	const int group = how->group;
	const int32_t *order = f->order + first;
	const float *within = f->factor + first * f->stride + first;
	column *columns = (column *)panel, *errors = columns + f->inputs, aims[CK_MAX_GROUP], *misses = errors + first;
	float importance[CK_MAX_GROUP];

	// The aims are the weights that would best make up for the earlier groups, if they needed no rounding.
	carry_errors(k, f, errors, first, group, misses, scratch);
	for (int i = 0; i < group; i++) {
		add_earlier(k, misses[i], misses, within + i * f->stride, i, -1);
		k->add_scaled(aims[i], columns[order[i]], misses[i], CK_PANEL, 1);
		importance[i] = within[i * f->stride + i];
	}
	memcpy(misses, aims, group * sizeof(column));
	k->quantize(misses[0], importance, group, rules, scales, zeros);

	column rounded[CK_MAX_GROUP], codes[CK_MAX_GROUP];
	for (int i = 0; i < group; i++) {
		memcpy(rounded[i], aims[i], sizeof(column));
		add_earlier(k, rounded[i], misses, within + i * f->stride, i, 1);
		round_column(codes[i], rounded[i], scales, zeros, (1 << rules.bits) - 1);
		k->add_scaled(misses[i], aims[i], rounded[i], CK_PANEL, -1);
	}
	for (int i = 0; i < group; i++) {
		k->add_scaled(errors[first + i], columns[order[i]], rounded[i], CK_PANEL, -1);
		memcpy(columns[order[i]], codes[i], sizeof(column));
	}
}
