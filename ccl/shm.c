// A collective is a series of rounds: each rank fills its slot, meets the others, and reads theirs.
// Rounds alternate between two slots, so one meeting a round is enough: a rank that fills a slot
// again has met everyone since they last read it.
#define _GNU_SOURCE
#include "shm.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
	HEADER_BYTES = 4096,
	SLOT_BYTES = 128 << 10, // a round's data stays in L2
	SLOT_FLOATS = SLOT_BYTES / sizeof(float),
	// From here on, more than two ranks each sum a part and exchange the sums in a second round.
	SCATTER_FLOATS = 8192,
};

typedef struct {
	_Alignas(128) _Atomic uint32_t arrivals;
	_Atomic uint32_t sleepers;
	_Alignas(128) atomic_int failed;
	atomic_int aborting;
	char cause[SHM_CAUSE_BYTES];
} header;

size_t shm_segment_bytes(int size) { return HEADER_BYTES + (size_t)size * 2 * SLOT_BYTES; }

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static float *slot(const shm_end *end, int rank, uint32_t round) {
	return (float *)((char *)end->segment + HEADER_BYTES + ((size_t)rank * 2 + round % 2) * SLOT_BYTES);
}

static float *next_slot(const shm_end *end) { return slot(end, end->rank, end->round + 1); }

static void wake_all(header *h) { syscall(SYS_futex, &h->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0); }

static long clock_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static int meet(shm_end *end) {
	header *h = end->segment;
	const uint32_t everyone = ++end->round * (uint32_t)end->size;
	uint32_t arrived = ++h->arrivals;
	if (arrived == everyone && h->sleepers) wake_all(h);
	long sleep_at = 0;
	for (unsigned polls = 1; (int32_t)(arrived - everyone) < 0 && !h->failed; polls++, arrived = h->arrivals) {
		if (polls % 16 == 0) {
			long now = clock_ns();
			if (sleep_at == 0) sleep_at = now + end->spin_ns;
			if (now >= sleep_at) {
				h->sleepers++;
				syscall(SYS_futex, &h->arrivals, FUTEX_WAIT, arrived, NULL, NULL, 0);
				h->sleepers--;
			}
		}
#ifdef __x86_64__
		__builtin_ia32_pause();
#elif defined(__aarch64__)
		__asm__ volatile("isb"); // "yield" does nothing on cores that run one thread
#endif
	}
	return h->failed ? -1 : 0;
}

void shm_abort(void *segment, const char *cause, size_t length) {
	header *h = segment;
	if (atomic_exchange(&h->aborting, 1) == 0) {
		memcpy(h->cause, cause, smaller(length, SHM_CAUSE_BYTES - 1));
	} else if (!h->failed) {
		usleep(1000); // lets the first cause be written; its writer may have died since
	}
	h->failed = 1;
	h->arrivals++; // so that nobody falls asleep on the old value
	wake_all(h);
}

const char *shm_cause(void *segment) {
	header *h = segment;
	return h->failed ? h->cause : NULL;
}

// Adds up the ranks' slots in rank order. Wide loads keep more of another core's lines in flight.
// The choice among clones is made before the thread sanitizer has started, which crashes.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void sum_slots(const shm_end *end, float *restrict sum, size_t from, size_t count) {
	const float *restrict first = slot(end, 0, end->round) + from, *restrict second = slot(end, 1, end->round) + from;
	for (size_t i = 0; i < count; i++) sum[i] = first[i] + second[i];
	for (int rank = 2; rank < end->size; rank++) {
		const float *restrict next = slot(end, rank, end->round) + from;
		for (size_t i = 0; i < count; i++) sum[i] += next[i];
	}
}

int shm_all_reduce(shm_end *end, float *x, size_t count) {
	for (size_t n; count > 0; x += n, count -= n) {
		n = smaller(count, SLOT_FLOATS);
		memcpy(next_slot(end), x, n * sizeof(float));
		if (meet(end)) return -1;
		if (end->size == 2 || n < SCATTER_FLOATS) {
			sum_slots(end, x, 0, n);
			continue;
		}
		size_t from = n * end->rank / end->size;
		sum_slots(end, next_slot(end), from, n * (end->rank + 1) / end->size - from);
		if (meet(end)) return -1;
		for (int rank = 0; rank < end->size; rank++) {
			from = n * rank / end->size;
			memcpy(x + from, slot(end, rank, end->round), (n * (rank + 1) / end->size - from) * sizeof(float));
		}
	}
	return 0;
}

// Copies between a slot and the elements from `first` on of a matrix, taken row by row.
static void copy_elements(float *packed, float *matrix, size_t rows, size_t width, size_t stride, size_t first, int to_slot) {
	for (size_t at = first, last = smaller(rows * width, first + SLOT_FLOATS), n; at < last; at += n, packed += n) {
		float *run = matrix + at / width * stride + at % width;
		n = smaller(width - at % width, last - at);
		memcpy(to_slot ? packed : run, to_slot ? run : packed, n * sizeof(float));
	}
}

int shm_all_gather(shm_end *end, float *to, const float *from, size_t rows, size_t stride, const int64_t *widths) {
	size_t total = 0, widest = 0;
	for (int rank = 0; rank < end->size; rank++) {
		total += widths[rank];
		if ((size_t)widths[rank] > widest) widest = widths[rank];
	}
	for (size_t first = 0; first < rows * widest; first += SLOT_FLOATS) {
		copy_elements(next_slot(end), (float *)from, rows, widths[end->rank], stride, first, 1);
		if (meet(end)) return -1;
		size_t column = 0;
		for (int rank = 0; to && rank < end->size; column += widths[rank++]) {
			copy_elements(slot(end, rank, end->round), to + column, rows, widths[rank], total, first, 0);
		}
	}
	return 0;
}

int shm_broadcast(shm_end *end, char *data, size_t bytes, int root) {
	for (size_t n; bytes > 0; data += n, bytes -= n) {
		n = smaller(bytes, SLOT_BYTES);
		if (end->rank == root) memcpy(next_slot(end), data, n);
		if (meet(end)) return -1;
		if (end->rank != root) memcpy(data, slot(end, root, end->round), n);
	}
	return 0;
}
