// Choosing tokens without sorting the vocabulary. The order of tokens is by score, the best first and
// among equals the lower id. A search narrows a range of scores by passes that only count and add.
#include <math.h>

#include "ops.h"

typedef struct {
	const ck_kernels *k;
	const float *x;
	int width;
	size_t stride;
	float *results;
} summary_job;

static void summary_task(const void *job, int index, const ck_thread *self) {
	(void)self;
	const summary_job *j = job;
	const int chunks = ck_ceil_div(j->width, CK_SUMMARY_CHUNK), first = index % chunks * CK_SUMMARY_CHUNK, n = ck_min(CK_SUMMARY_CHUNK, j->width - first);
	const float *x = j->x + index / chunks * j->stride + first, largest = j->k->max(x, n);
	j->results[2 * index] = largest;
	j->results[2 * index + 1] = j->k->sum_exp(x, n, largest == -INFINITY ? 0 : largest);
}

void ck_summarize(ck_pool *pool, const ck_kernels *k, const float *x, int rows, int width, size_t stride, float *results) {
	ck_pool_run(pool, summary_task, &(summary_job){k, x, width, stride, results}, rows * ck_ceil_div(width, CK_SUMMARY_CHUNK));
}

// Tokens in the order of their ids. Without weights each counts 1, and without ids its index is its id.
typedef struct {
	const float *scores, *weights;
	const int32_t *ids;
	int count;
} tokens;

// A token, and the number and the weight of those up to it.
typedef struct {
	int id, count;
	int with_equals; // the number of those that score at least as much
	float score;
	double weight;
} place;

// The tokens that score strictly between low and high are still in the search. A high of NaN is no limit.
typedef struct {
	tokens list;
	float low, high;
	// Of the list, so many tokens score above low, and so many at least high.
	int above_low, from_high;
	// The weight at or above high, and of those tokens the ones that have left the list.
	double weight_from_high;
	place gone;
} search;

typedef struct {
	float score, weight;
} sample;

static int left_in(const search *s) { return s->above_low - s->from_high; }
static int is_left(const search *s, float score) { return (score > s->low) & !(score >= s->high); }
static float weight_at(tokens list, int i) { return list.weights ? list.weights[i] : 1; }

// The scratch may be the list's own memory.
static void shorten(const ck_kernels *k, search *s, float *scratch, int room) {
	float *scores = scratch, *weights = scratch + room;
	int32_t *ids = (int32_t *)(scratch + 2 * room), *left = ids + room;
	const tokens list = s->list;
	const int count = k->list_between(left, list.scores, list.count, s->low, s->high);
	for (int i = 0; i < count; i++) {
		scores[i] = list.scores[left[i]], weights[i] = weight_at(list, left[i]);
		ids[i] = list.ids ? list.ids[left[i]] : left[i];
	}
	s->list = (tokens){scores, weights, ids, count};
	s->gone.count += s->from_high, s->gone.weight = s->weight_from_high;
	s->above_low = count, s->from_high = 0;
}

// Returns a token that is left: near where a few at random put the target, or else their middle one.
static sample pivot_of(const search *s, double target, int guess, uint64_t *random) {
	enum { SAMPLES = 63, MARGIN = 4 };
	sample samples[SAMPLES];
	const int count = ck_min(SAMPLES, left_in(s));
	for (int found = 0; found < count;) {
		*random = *random * 6364136223846793005u + 1442695040888963407u;
		const int i = (*random >> 32) * s->list.count >> 32;
		if (!is_left(s, s->list.scores[i])) continue;
		int at = found++;
		for (; at > 0 && samples[at - 1].score < s->list.scores[i]; at--) samples[at] = samples[at - 1];
		samples[at] = (sample){s->list.scores[i], weight_at(s->list, i)};
	}
	int at = 0;
	for (double weight = s->weight_from_high; guess && at < count - 1 && (weight += samples[at].weight * left_in(s) / count) <= target;) at++;
	// Erring toward the middle, it most likely rules out the larger side.
	return samples[!guess ? count / 2 : at < count / 2 ? ck_min(at + MARGIN, count / 2) : ck_max(at - MARGIN, count / 2)];
}

// Returns where a score stands for the given time.
static int index_among(const ck_kernels *k, tokens list, float score, int time) {
	enum { BLOCK = 1024 };
	int i = 0;
	for (int equal; i + BLOCK < list.count && (equal = k->tally(list.scores + i, NULL, BLOCK, score).equal) < time; i += BLOCK) time -= equal;
	while ((time -= list.scores[i] == score) > 0) i++;
	return i;
}

// Returns the first token at which the weight so far passes the target, or else the last that scores
// above low. Their number is above_low, and at least 1.
static place find(const ck_kernels *k, tokens list, float low, int above_low, double target, float *scratch) {
	const int room = list.count / CK_SHORTENING + 1;
	search s = {list, low, NAN, .above_low = above_low};
	uint64_t random = 1;
	for (int guess = 1;;) {
		if (left_in(&s) <= s.list.count / CK_SHORTENING) shorten(k, &s, scratch, room);
		const int before = left_in(&s);
		const sample pivot = pivot_of(&s, target, guess, &random);
		const ck_tally t = k->tally(s.list.scores, s.list.weights, s.list.count, pivot.score);
		const double above = s.gone.weight + (s.list.weights ? t.weight_above : t.above), through = above + (double)t.equal * pivot.weight;
		if (above > target && t.above > s.from_high) {
			s.low = pivot.score, s.above_low = t.above;
		} else if (through <= target && t.above + t.equal < s.above_low) {
			s.high = pivot.score, s.from_high = t.above + t.equal, s.weight_from_high = through;
		} else {
			const int among = 1 + (int)fmin(fmax((target - above) / pivot.weight, 0), t.equal - 1);
			const int i = index_among(k, s.list, pivot.score, among);
			return (place){s.list.ids ? s.list.ids[i] : i, s.gone.count + t.above + among, s.gone.count + t.above + t.equal, pivot.score, above + (double)among * pivot.weight};
		}
		guess = left_in(&s) < before - before / 4; // a poor guess is followed by a middle token
	}
}

// Rounding may take a search past the last of some equals.
static place earlier(place last, place found) { return found.count > last.count ? last : found; }

static float just_below(float score) { return nextafterf(score, -INFINITY); }

// Returns the place, without an id, after all that score at least so much.
static place all_from(const ck_kernels *k, tokens list, float score) {
	const ck_tally t = k->tally(list.scores, list.weights, list.count, just_below(score));
	return (place){.count = t.above, .with_equals = t.above, .score = score, .weight = t.weight_above};
}

int ck_best(const ck_kernels *k, const float *scores, int n, int most, int32_t *ids, float *scratch) {
	const int allowed = k->tally(scores, NULL, n, -INFINITY).above;
	if (allowed == 0) return 0;
	const place last = find(k, (tokens){.scores = scores, .count = n}, -INFINITY, allowed, most - 1, scratch);
	int32_t *candidates = (int32_t *)scratch;
	k->list_between(candidates, scores, n, just_below(last.score), NAN);
	for (int count = 0; count < last.count; candidates++) {
		if (scores[*candidates] > last.score || *candidates <= last.id) ids[count++] = *candidates;
	}
	return last.count;
}

int ck_draw(const ck_kernels *k, const float *scores, int n, ck_filters how, double chance, float *scratch) {
	enum { VANISHING = -80 }; // the logarithm of a weight that changes no sum
	const float largest = k->max(scores, n);
	if (largest == -INFINITY) return -1;
	const tokens list = {scores, scratch, NULL, n};
	k->weigh(scratch, scores, n, largest, fmin(1 / how.temperature, 3e38));
	scratch += n;

	// Each filter may move the last token that is kept up.
	place last = all_from(k, list, largest + how.temperature * VANISHING);
	if (how.top_k > 0 && how.top_k < last.count) {
		last = find(k, (tokens){.scores = scores, .count = n}, just_below(last.score), last.count, how.top_k - 1, scratch);
		const ck_tally t = k->tally(scores, list.weights, n, last.score);
		last.weight = t.weight_above + (double)(last.count - t.above) * list.weights[last.id];
	}
	const double total = last.weight;
	const float least = largest + how.temperature * log(how.min_p);
	if (least > last.score) last = all_from(k, list, least);
	if (how.top_p < 1) last = earlier(last, find(k, list, just_below(last.score), last.with_equals, nextafter(how.top_p * total, 0), scratch));
	return earlier(last, find(k, list, just_below(last.score), last.with_equals, chance * last.weight, scratch)).id;
}
