// Choosing each token's experts, sorting the tokens into a run of rows for each expert, and adding
// the experts' results up again.
#include <math.h>
#include <string.h>

#include "ops.h"

void ck_choose(ck_pick *picks, int count, const float *logits, int experts, int renormalize) {
	// The list is best first, and among equals the lower expert wins.
	double total = 0;
	for (int expert = 0; expert < experts; expert++) {
		if (isnan(logits[expert])) total = NAN;
		int at = ck_min(expert, count);
		for (; at > 0 && logits[expert] > logits[picks[at - 1].expert]; at--) {
			if (at < count) picks[at] = picks[at - 1];
		}
		if (at < count) picks[at].expert = expert;
	}
	const float largest = logits[picks->expert];
	for (int i = 0; i < (renormalize ? count : experts); i++) total += exp(logits[renormalize ? picks[i].expert : i] - largest);
	// Results are added in the order of the experts.
	for (int i = 0, at; i < count; i++) {
		const ck_pick pick = {.expert = picks[i].expert, .weight = exp(logits[picks[i].expert] - largest) / total};
		for (at = i; at > 0 && picks[at - 1].expert > pick.expert; at--) picks[at] = picks[at - 1];
		picks[at] = pick;
	}
}

void ck_choose_row(const void *job, const ck_piece *at) {
	const ck_route_job *j = job;
	ck_pick *picks = ck_routes_of(j->routing, at->self).picks + at->row * j->routing.picks;
	ck_choose(picks, j->routing.picks, ck_at(j->logits, at), at->count, j->renormalize);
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
