// Choosing each token's experts, sorting the tokens into a run of rows for each expert, and adding
// the experts' results up again.
#include <math.h>
#include <string.h>

#include "ops.h"

// Lists the best scores, best first. Among equals the lower index wins.
static void list_best(int32_t *best, int count, const float *scores, int n) {
	for (int i = 0; i < n; i++) {
		int at = ck_min(i, count);
		for (; at > 0 && scores[i] > scores[best[at - 1]]; at--) {
			if (at < count) best[at] = best[at - 1];
		}
		if (at < count) best[at] = i;
	}
}

// Puts the experts outside the best groups out of reach.
static void keep_best_groups(const ck_router *r, float *scores, int experts, float *sums, int32_t *best) {
	const int size = experts / r->groups;
	for (int group = 0; group < r->groups; group++) {
		const float *members = scores + group * size;
		list_best(best, 2, members, size);
		sums[group] = members[best[0]] + members[best[1]];
	}
	list_best(best, r->groups, sums, r->groups);
	for (int rank = r->top_groups; rank < r->groups; rank++) {
		for (int i = 0; i < size; i++) scores[best[rank] * size + i] = -INFINITY;
	}
}

void ck_choose(const ck_router *r, ck_pick *picks, int count, const float *logits, int experts, float *scratch) {
	float *chances = scratch, *scores = chances + experts, *sums = scores + experts;
	int32_t *best = (int32_t *)(sums + experts);
	double total = 0;
	if (r->sigmoid) {
		r->k->activate(chances, logits, NULL, experts, CK_SIGMOID);
		r->k->add_scaled(scores, r->bias, chances, experts, 1);
		if (r->groups > 1) keep_best_groups(r, scores, experts, sums, best);
		list_best(best, count, scores, experts);
		total = r->renormalize ? 1e-20 : 1;
		for (int i = 0; r->renormalize && i < count; i++) total += chances[best[i]];
	} else {
		list_best(best, count, logits, experts);
		for (int i = 0; i < (r->renormalize ? count : experts); i++) total += exp(logits[r->renormalize ? best[i] : i] - logits[*best]);
	}
	if (isnan(r->k->sum_abs(logits, experts))) total = NAN;
	// Results are added in the order of the experts.
	for (int i = 0, at; i < count; i++) {
		const double chance = r->sigmoid ? chances[best[i]] : exp(logits[best[i]] - logits[*best]);
		const ck_pick pick = {.expert = best[i], .weight = chance / total * r->scale * (r->scales ? r->scales[best[i]] : 1)};
		for (at = i; at > 0 && picks[at - 1].expert > pick.expert; at--) picks[at] = picks[at - 1];
		picks[at] = pick;
	}
}

void ck_choose_row(const void *job, const ck_piece *at) {
	const ck_route_job *j = job;
	ck_pick *picks = ck_routes_of(j->routing, at->self).picks + at->row * j->routing.picks;
	ck_choose(&j->router, picks, j->routing.picks, ck_at(j->logits, at), at->count, (float *)at->self->scratch);
}

static void sort_task(const ck_phase *phase, ck_thread *self, int index, int from, int to) {
	(void)from, (void)to;
	const ck_route_job *j = phase->job;
	if (index > 0 && !j->routing.own) return;
	const ck_routes routes = ck_routes_of(j->routing, self);
	const int rows = self->step->tokens * j->routing.picks;
	int32_t *next = memset(self->scratch, 0, phase->width * sizeof(int32_t));
	for (int i = 0; i < rows; i++) next[routes.picks[i].expert]++;
	ck_run *run = routes.runs;
	for (int expert = 0, first = 0; expert < phase->width; expert++) {
		if (next[expert] == 0) continue;
		*run++ = (ck_run){expert, first, next[expert]};
		first += next[expert];
		next[expert] = run[-1].first;
	}
	run->count = 0;
	for (int i = 0; i < rows; i++) {
		ck_pick *pick = &routes.picks[i];
		routes.rows[pick->row = next[pick->expert]++] = (ck_routed_row){i / j->routing.picks, pick->expert};
	}
}

const ck_work ck_sorting = {.task = sort_task};

void ck_combine_piece(const void *job, const ck_piece *at) {
	const ck_combine_job *j = job;
	const ck_pick *picks = ck_routes_of(j->routing, at->self).picks + at->row * j->routing.picks;
	float *y = memset(ck_at(j->rows.y, at), 0, at->count * sizeof(float));
	for (int i = 0; i < j->routing.picks; i++) {
		if (picks[i].expert < j->first || picks[i].expert >= j->end) continue;
		j->rows.k->add_scaled(y, y, ck_row(j->rows.x, at->self, picks[i].row) + at->from, at->count, picks[i].weight);
	}
}
