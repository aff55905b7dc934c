// oneCCL's C API, loaded at run time. Its calls cannot be cancelled and never return once a peer is
// gone, so each group has a thread that makes them, which the caller can give up on.
#ifndef CCL_ONECCL_H
#define CCL_ONECCL_H

#include <semaphore.h>
#include <stdbool.h>
#include <stddef.h>

enum { ONECCL_ID_BYTES = 4096, ONECCL_PENDING = -1 };

typedef enum {
	ONECCL_VERSION,
	ONECCL_MAKE_ID,
	ONECCL_JOIN,
	ONECCL_ALL_REDUCE,
	ONECCL_ALL_GATHER,
	ONECCL_GATHER, // to rank 0
	ONECCL_BROADCAST,
	ONECCL_LEAVE,
} oneccl_operation;

typedef struct {
	sem_t requested, answered;
	int rank, size;
	void *comm;
	// The call in hand. It works in data alone, so one that was given up on harms nobody's memory.
	oneccl_operation operation;
	char *data;
	size_t count;
	int root, result;
} oneccl_end;

// These return NULL or the loader's complaint.
const char *oneccl_preload(const char *path);
const char *oneccl_load(const char *api, const char *core);

// Sends what C and C++ code prints on stdout to stderr, and with mute drops C++'s cout and cerr.
// Go's os.Stdout is not affected.
void oneccl_divert_output(bool mute);

// The thread inherits the caller's CPUs. Returns NULL, with errno set, if it cannot start.
oneccl_end *oneccl_start(int rank, int size);
// These wait up to wait_ms, and return oneCCL's result code or ONECCL_PENDING.
int oneccl_call(oneccl_end *, oneccl_operation, size_t count, int root, long wait_ms);
int oneccl_wait(oneccl_end *, long wait_ms);
// Frees an end whose ONECCL_LEAVE has returned.
void oneccl_free(oneccl_end *);
const char *oneccl_explain(int result);

#endif
