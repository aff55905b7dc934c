// Layers with a state of fixed size. They take a span's tokens one after another, each in the same way,
// so a token's bits do not depend on where steps begin.
#include <math.h>
#include <string.h>

#include "ops.h"

// Tokens count from the span's first. Returns the page of a token's own, or -1.
static int trail_of(const ck_step *step, ck_place place, const ck_span *span, int token) {
	const int32_t *trails = step->caches[place.cache].trails;
	return trails && token >= 0 ? trails[span->row + token] : -1;
}

// Returns where the state after a token belongs, or NULL where the span has no page for it.
static float *state_after(const ck_step *step, ck_place place, const ck_span *span, int token) {
	const ck_cache *cache = &step->caches[place.cache];
	int page = trail_of(step, place, span, token);
	if (page < 0 && span->position + token >= 0) page = cache->pages[span->pages + (span->position + token) / CK_PANEL];
	return page < 0 ? NULL : (float *)(cache->memory + page * cache->page_bytes + place.offset);
}

// Whether a token is the last of its span whose state belongs in one page.
static int ends_page(const ck_step *step, ck_place place, const ck_span *span, int token) {
	return token == span->count - 1 || (span->position + token + 1) % CK_PANEL == 0 || trail_of(step, place, span, token + 1) >= 0;
}

enum { MOST_FEATURES = 1024 };

// Some features of one span.
typedef struct {
	const ck_convolution *c;
	const ck_thread *self;
	const ck_span *span;
	const float *state;
	int width, first;
} channels;

// Tokens count from the span's first, and those before it come from the state.
static const float *input_of(const channels *at, int token) {
	static const float zeros[MOST_FEATURES];
	if (token >= 0) return ck_row(at->c->rows.x, at->self, at->span->row + token) + at->first;
	return at->state ? at->state + (at->c->taps - 1 + token) * at->width + at->first : zeros;
}

static void convolve_span(const channels *at, int n) {
	const ck_convolution *c = at->c;
	const ck_span *span = at->span;
	for (int token = 0; token < span->count; token++) {
		const float *inputs[CK_MAX_TAPS];
		for (int tap = 0; tap < c->taps; tap++) inputs[tap] = input_of(at, token - (c->taps - 1) + tap);
		float *y = ck_row(c->rows.y, at->self, span->row + token) + at->first;
		c->rows.k->convolve(y, inputs, c->weights + at->first, at->width, c->bias ? c->bias + at->first : NULL, c->taps, n);
		if (c->rows.fn != CK_IDENTITY) c->rows.k->activate(y, y, NULL, n, c->rows.fn);
	}
	// The first page may be the one that the state came from, so it is written last.
	const ck_step *step = at->self->step;
	for (int token = span->count - 1; token >= 0 && !step->rehearsal; token--) {
		float *state = ends_page(step, c->place, span, token) ? state_after(step, c->place, span, token) : NULL;
		for (int i = 0; state && i < c->taps - 1; i++) {
			memcpy(state + i * at->width + at->first, input_of(at, token + 1 - (c->taps - 1) + i), n * sizeof(float));
		}
	}
}

static void convolve_task(const ck_phase *phase, ck_thread *self, int index, int from, int to) {
	(void)from, (void)to;
	enum { GRAIN = CK_LINE / sizeof(float) };
	const ck_convolution *c = phase->job;
	const ck_share share = ck_even_share(ck_ceil_div(phase->width, GRAIN), index, self->count);
	const int end = ck_min(share.end * GRAIN, phase->width);
	for (const ck_span *span = self->step->spans; span < self->step->spans + self->step->span_count; span++) {
		channels at = {c, self, span, state_after(self->step, c->place, span, -1), phase->width, share.first * GRAIN};
		for (; at.first < end; at.first += MOST_FEATURES) convolve_span(&at, ck_min(MOST_FEATURES, end - at.first));
	}
}

const ck_work ck_convolving = {.task = convolve_task};

static int strips_of(const ck_recurrence *r) { return ck_ceil_div(r->value_size, CK_STATE_STRIP); }
static size_t strip_floats(const ck_recurrence *r) { return (size_t)r->key_size * CK_STATE_STRIP; }

// Fetching a state takes about as long as some tokens.
static int64_t head_cost(const ck_span *span) { return span->count + 8; }

// Returns the place at which so much of the cost lies behind, in heads of spans times CK_WHOLE.
static int64_t place_of(const ck_recurrence *r, const ck_step *step, int64_t cost) {
	const int64_t length = (int64_t)r->heads * CK_WHOLE;
	int64_t place = 0;
	for (const ck_span *span = step->spans; span < step->spans + step->span_count; span++) {
		if (cost < length * head_cost(span)) return place + cost / head_cost(span);
		place += length, cost -= length * head_cost(span);
	}
	return place;
}

static void share_heads(const ck_phase *phase, const ck_thread *self, int owner, ck_share *share) {
	const ck_recurrence *r = phase->job;
	int64_t cost = 0;
	for (int i = 0; i < self->step->span_count; i++) cost += head_cost(&self->step->spans[i]) * r->heads * CK_WHOLE;
	*share = ck_share_between(place_of(r, self->step, cost * owner / self->count), place_of(r, self->step, cost * (owner + 1) / self->count));
}

static float inverse_length(const ck_recurrence *r, const float *x) {
	float sums[2];
	r->k->moments(sums, x, r->key_size, 0);
	return 1 / sqrtf(sums[1] + 1e-6f);
}

static ck_gates gates_of(const ck_recurrence *r, const ck_thread *self, int row, int head, float rate, int key_at) {
	const float raw = ck_row(r->steps, self, row)[head] + r->step_biases[head], softplus = raw > 20 ? raw : log1pf(expf(raw));
	const float step = softplus < r->least_step ? r->least_step : softplus > r->most_step ? r->most_step : softplus;
	const float decay = rate * step > 60 ? 0 : expf(-rate * step); // denormals are slow
	if (!r->betas.data) return (ck_gates){decay, 0, step, 1};
	const float to_unit = inverse_length(r, ck_row(r->keys, self, row) + key_at), beta = 1 / (1 + expf(-ck_row(r->betas, self, row)[head]));
	return (ck_gates){decay, decay * to_unit, beta * to_unit, inverse_length(r, ck_row(r->queries, self, row) + key_at) / sqrtf(r->key_size)};
}

// A task is one head of one span, and may be cut by strips.
static void recur_task(const ck_phase *phase, ck_thread *self, int index, int from, int to) {
	const ck_recurrence *r = phase->job;
	const ck_span *span = &self->step->spans[index / r->heads];
	const int head = index % r->heads, first = ck_cut(from, strips_of(r)), end = ck_cut(to, strips_of(r));
	if (first == end) return;
	const int key_at = (r->in_group + head) / r->group * r->key_size, value_at = head * r->value_size + first * CK_STATE_STRIP;
	const int columns = ck_min(end * CK_STATE_STRIP, r->value_size) - first * CK_STATE_STRIP;
	const size_t part_at = ((size_t)head * strips_of(r) + first) * strip_floats(r);
	const float rate = expf(r->log_rates[head]), *before = state_after(self->step, r->place, span, -1);
	before = before ? before + part_at : memset(self->scratch, 0, (end - first) * strip_floats(r) * sizeof(float));
	for (int done = 0, tokens; done < span->count; done += tokens) {
		const int row = span->row + done;
		for (tokens = 1; !ends_page(self->step, r->place, span, done + tokens - 1);) tokens++;
		ck_gates gates[CK_PANEL];
		for (int i = 0; i < tokens; i++) gates[i] = gates_of(r, self, row + i, head, rate, key_at);
		float *after = state_after(self->step, r->place, span, done);
		after = after && !self->step->rehearsal ? after + part_at : (float *)self->scratch;
		r->k->scan(&(ck_scan){
			ck_row(r->queries, self, row) + key_at, ck_row(r->keys, self, row) + key_at, ck_row(r->values, self, row) + value_at, ck_row(r->y, self, row) + value_at,
			r->queries.stride, r->keys.stride, r->values.stride, r->y.stride, gates, before, after,
			tokens, r->key_size, columns, r->betas.data != NULL, r->skips ? r->skips[head] : 0,
		});
		before = after;
	}
}

static void count_cost(const ck_phase *phase, const ck_thread *self, ck_cost *cost) {
	const ck_recurrence *r = phase->job;
	cost->cache_bytes += (int64_t)self->step->span_count * r->heads * strips_of(r) * strip_floats(r) * sizeof(float);
}

const ck_work ck_recurring = {.share = share_heads, .task = recur_task, .cost = count_cost};
