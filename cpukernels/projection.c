// One thread plays a pool of many. It runs their real tasks, always the next one of the player that has
// spent the least time, and so finds what each would have spent between two meetings. Such a stretch
// takes as long as its slowest player or as its bytes need, and then a fixed time for the meeting.
//
// The slowest of many is nearly always one that the system happened to interrupt. So walks can be
// rehearsed, and a player's time is then the median of its takes.
#include <math.h>
#include <stdlib.h>

#include "crew.h"

enum { MEETING_NS = 3000 };

typedef struct {
	ck_cursor cursor;
	double ns;
	int done;
} player;

struct ck_projection {
	int threads;
	double bandwidth;
	ck_worker *workers;
	// The times of the rehearsals, one after another. Each has `length`, of which `at` have been passed.
	double *log;
	size_t logged, room, length, at;
	int rehearsing, rehearsals;
	long rehearsing_since;
	player players[];
};

int ck_pool_project(ck_pool *pool, int threads, double bandwidth) {
	struct ck_projection *p = pool->projection;
	if (p) ck_free_workers(p->workers, p->threads), free(p->log);
	free(p);
	pool->projection = NULL;
	if (threads == 0) return 0;
	if (!(p = calloc(1, sizeof *p + threads * sizeof(player))) || !(p->workers = ck_new_workers(pool, threads))) {
		free(p);
		return -1;
	}
	p->threads = threads, p->bandwidth = bandwidth, pool->projection = p;
	return 0;
}

void ck_pool_rehearse(ck_pool *pool, int rehearsing) {
	struct ck_projection *p = pool->projection;
	if (rehearsing && !p->rehearsing) p->logged = p->rehearsals = 0, p->rehearsing_since = ck_now_ns();
	if (!rehearsing && p->rehearsing) pool->clock.real_ns += ck_now_ns() - p->rehearsing_since;
	p->rehearsals += rehearsing;
	p->rehearsing = rehearsing, p->at = 0, p->length = p->logged / ck_max(p->rehearsals, 1);
}

ck_clock ck_pool_clock(const ck_pool *pool) { return pool->clock; }

static void play_phase(struct ck_projection *p, const ck_phase *phase, const ck_step *step) {
	for (int i = 0; i < p->threads; i++) {
		const long start = ck_now_ns();
		p->workers[i].self.step = step;
		ck_begin_phase(&p->workers[i], phase, &p->players[i].cursor);
		p->players[i].ns += ck_now_ns() - start;
		p->players[i].done = 0;
	}
	for (;;) {
		player *next = NULL;
		for (player *each = p->players; each < p->players + p->threads; each++) {
			if (!each->done && (!next || each->ns < next->ns)) next = each;
		}
		if (!next) return;
		const long start = ck_now_ns();
		next->done = !ck_run_task(&p->workers[next - p->players], phase, &next->cursor);
		next->ns += ck_now_ns() - start;
	}
}

// Without memory for the log, a player's time is that of its last take.
static void note(struct ck_projection *p, double ns) {
	if (p->logged == p->room) {
		double *larger = realloc(p->log, (2 * p->room + 1024) * sizeof(double));
		if (!larger) {
			p->rehearsals = 0;
			return;
		}
		p->log = larger, p->room = 2 * p->room + 1024;
	}
	p->log[p->logged++] = ns;
}

static double median_with(struct ck_projection *p, double ns) {
	if (p->at == p->length) return ns;
	double takes[CK_MOST_REHEARSALS + 1] = {ns};
	for (int take = 0, at; take < p->rehearsals; take++) {
		const double time = p->log[take * p->length + p->at];
		for (at = take + 1; at > 0 && takes[at - 1] > time; at--) takes[at] = takes[at - 1];
		takes[at] = time;
	}
	p->at++;
	return takes[p->rehearsals / 2];
}

static int64_t bytes_of(const ck_cost *cost) { return cost->weight_bytes + cost->cache_bytes; }

// Ends a stretch, and returns its time.
static double meet(ck_pool *pool, int64_t bytes, int with_ranks) {
	struct ck_projection *p = pool->projection;
	const double before = pool->clock.ns;
	double longest = bytes / p->bandwidth;
	for (int i = 0; i < p->threads; i++) {
		if (p->rehearsing) note(p, p->players[i].ns);
		const double ns = p->rehearsing ? 0 : median_with(p, p->players[i].ns);
		longest = fmax(longest, ns);
		pool->clock.busy_ns += ns / p->threads;
		p->players[i].ns = 0;
		for (int deal = 0; deal < CK_DEALS; deal++) p->workers[i].taken[0][deal] = 0;
	}
	if (!p->rehearsing) pool->clock.ns += longest + MEETING_NS;
	if (with_ranks) ck_meet_projected_ranks(pool);
	return pool->clock.ns - before;
}

int ck_walk_projected(ck_pool *pool, const ck_phase *phases, int count, const ck_step *step, ck_cost *cost) {
	const long start = ck_now_ns();
	ck_cost unwanted = {0};
	// Only the walks of a step are made by every rank.
	const int together = step != NULL;
	if (!cost) cost = &unwanted;
	if (together) ck_await_turn(pool);
	int64_t before = bytes_of(cost);
	int tag = phases->tag;
	for (const ck_phase *phase = phases; phase < phases + count; phase++) {
		if (phase->work->idle && phase->work->idle(phase, step)) continue;
		if (phase->meeting) {
			if (pool->interrupted) return -1;
			cost->ns[tag] += meet(pool, bytes_of(cost) - before, phase->meeting == CK_RANKS);
			before = bytes_of(cost);
			if (phase->meeting == CK_RANKS) ck_await_turn(pool);
		}
		play_phase(pool->projection, phase, step);
		if (phase->work->cost) phase->work->cost(phase, &pool->projection->workers->self, cost);
		tag = phase->tag;
	}
	cost->ns[tag] += meet(pool, bytes_of(cost) - before, together);
	if (!pool->projection->rehearsing) pool->clock.real_ns += ck_now_ns() - start;
	return pool->interrupted ? -1 : 0;
}
