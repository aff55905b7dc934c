// Collectives over one shared segment. Each function returns 0, or -1 once the group has failed.
#ifndef CCL_SHM_H
#define CCL_SHM_H

#include <stddef.h>
#include <stdint.h>

enum { SHM_CAUSE_BYTES = 1024 };

// One rank's view of the segment.
typedef struct {
	void *segment;
	int rank, size;
	uint32_t round;
	long spin_ns;
} shm_end;

size_t shm_segment_bytes(int size);
int shm_all_reduce(shm_end *, float *x, size_t count);
int shm_all_gather(shm_end *, float *to, const float *from, size_t rows, size_t stride, const int64_t *widths);
int shm_broadcast(shm_end *, char *data, size_t bytes, int root);
void shm_abort(void *segment, const char *cause, size_t length);
// Returns NULL while the group has not failed.
const char *shm_cause(void *segment);

#endif
