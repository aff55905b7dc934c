// The inside of a pool, for pool.c, peers.c and projection.c.
#ifndef CK_CREW_H
#define CK_CREW_H

#include <pthread.h>
#include <stdatomic.h>

#include "pool.h"

enum { CK_APART = 2 * CK_LINE }; // processors fetch lines in pairs

// A counter that threads wait on.
typedef struct {
	_Alignas(CK_APART) _Atomic uint32_t value;
	_Atomic uint32_t sleepers;
} ck_signal;

typedef struct {
	// Counts the tasks taken of the thread's share: from its end << 32 | from its start. Meetings
	// alternate between the two, so that the owner can clear one while the other is in use.
	_Alignas(CK_APART) _Atomic uint64_t taken[2][CK_DEALS];
	_Alignas(CK_APART) ck_thread self;
	uint32_t meetings;
	pthread_t thread;
} ck_worker;

// How far a thread has come in a phase.
typedef struct {
	int visited;
	ck_share share;
} ck_cursor;

struct ck_pool {
	ck_signal walks, meetings;
	// What the workers are to walk. No phases end them.
	_Alignas(CK_APART) const ck_phase *phases;
	int count;
	const ck_step *step;
	atomic_int interrupted, stopped;
	int threads, started;
	long spin_ns;
	ck_worker *workers;
	// A tree of counters, level by level.
	ck_signal *arrivals;

	// peers.c
	struct ck_peers *peers;
	int rank, ranks;
	uint32_t round;
	size_t slot_floats;

	// projection.c
	struct ck_projection *projection;
	ck_clock clock;
};

long ck_now_ns(void);
// Returns once the signal has reached a value, or as soon as *unless, which may be NULL, is set.
void ck_await(ck_signal *, uint32_t value, long spin_ns, const atomic_int *unless);
void ck_wake(ck_signal *);

// Returns NULL for a lack of memory.
ck_worker *ck_new_workers(ck_pool *, int count);
void ck_free_workers(ck_worker *, int count);

void ck_begin_phase(ck_worker *, const ck_phase *, ck_cursor *);
// Runs the worker's next task, and returns 0 if it has none left. It is one of an array of all.
int ck_run_task(ck_worker *, const ck_phase *, ck_cursor *);

void ck_meet_ranks(ck_pool *);
// Meets too, and then all clocks show the latest time and the mean of the busy ones.
void ck_meet_projected_ranks(ck_pool *);
// Lets ranks that share cores go on one after another, so that they do not slow each other's tasks.
void ck_await_turn(ck_pool *);
int ck_walk_projected(ck_pool *, const ck_phase *, int count, const ck_step *, ck_cost *);

#endif
