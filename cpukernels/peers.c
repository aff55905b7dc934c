// Sums over the ranks of a host, in which every thread takes a slice. Each rank fills a slot, all meet,
// and each adds the slots in rank order. Rounds alternate between two slots, so one meeting a round is
// enough: a rank that fills a slot again has met everyone since they last read it.
#include <string.h>

#include "crew.h"
#include "ops.h"

struct ck_peers {
	ck_signal arrivals;
	// By rank and then by round.
	ck_clock clocks[][2];
};

size_t ck_peers_header_bytes(int ranks) { return ck_round_up(sizeof(struct ck_peers) + ranks * sizeof(ck_clock[2]), 4096); }

void ck_pool_join(ck_pool *pool, void *shared, int rank, int ranks, size_t slot_floats) {
	pool->peers = shared, pool->rank = rank, pool->ranks = ranks, pool->slot_floats = slot_floats, pool->round = 0;
}

void ck_meet_ranks(ck_pool *pool) {
	ck_signal *arrivals = &pool->peers->arrivals;
	const uint32_t everyone = ++pool->round * pool->ranks;
	if (++arrivals->value == everyone || pool->projection) ck_wake(arrivals);
	ck_await(arrivals, everyone, pool->spin_ns, &pool->interrupted);
}

void ck_meet_projected_ranks(ck_pool *pool) {
	if (pool->ranks == 1) return;
	pool->peers->clocks[pool->rank][pool->round % 2] = pool->clock;
	ck_meet_ranks(pool);
	double busy_ns = 0;
	for (int rank = 0; rank < pool->ranks; rank++) {
		const ck_clock *other = &pool->peers->clocks[rank][(pool->round - 1) % 2];
		if (other->ns > pool->clock.ns) pool->clock.ns = other->ns;
		busy_ns += other->busy_ns;
	}
	pool->clock.busy_ns = busy_ns / pool->ranks;
}

void ck_await_turn(ck_pool *pool) {
	if (pool->ranks > 1 && pool->spin_ns == 0) ck_await(&pool->peers->arrivals, pool->round * pool->ranks + pool->rank, 0, &pool->interrupted);
}

// A piece of a rank's slot, as of the latest meeting or, with ahead, for the next one.
static float *slot(const ck_sum_job *j, const ck_piece *at, int rank, int ahead) {
	const ck_pool *pool = at->self->pool;
	float *slots = (float *)((char *)pool->peers + ck_peers_header_bytes(pool->ranks));
	return slots + (rank * 2 + (pool->round + ahead) % 2) * pool->slot_floats + (size_t)at->row * j->width + at->from;
}

static void add_slots(const ck_sum_job *j, const ck_piece *at, float *sum) {
	for (int rank = 1; rank < at->self->pool->ranks; rank++) {
		j->k->add_scaled(sum, rank == 1 ? slot(j, at, 0, 0) : sum, slot(j, at, rank, 0), at->count, 1);
	}
}

// Where each rank sums only some of the rows, this one does a piece's.
static int summer(const ck_piece *at) { return at->row % at->self->pool->ranks; }

void ck_post_piece(const void *job, const ck_piece *at) {
	const ck_sum_job *j = job;
	memcpy(slot(j, at, at->self->pool->rank, 1), ck_at(j->x, at), at->count * sizeof(float));
}

void ck_sum_piece(const void *job, const ck_piece *at) { add_slots(job, at, ck_at(((const ck_sum_job *)job)->x, at)); }

void ck_post_sum_piece(const void *job, const ck_piece *at) {
	if (summer(at) == at->self->pool->rank) add_slots(job, at, slot(job, at, summer(at), 1));
}

void ck_collect_piece(const void *job, const ck_piece *at) {
	const ck_sum_job *j = job;
	memcpy(ck_at(j->x, at), slot(j, at, summer(at), 0), at->count * sizeof(float));
}
