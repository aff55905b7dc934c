#define _GNU_SOURCE
#include "oneccl.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

// oneCCL's own header needs a C++ compiler.
enum { TYPE_UINT8 = 1, TYPE_FLOAT32 = 7, OP_SUM = 0, GENERIC_ERROR = 1 };
typedef struct {
	char bytes[ONECCL_ID_BYTES];
} unique_id;

static struct {
	int (*GetVersion)(int *);
	int (*GetUniqueId)(unique_id *);
	int (*CommInitRank)(void **comm, size_t size, unique_id, int rank);
	int (*AllReduce)(void *from, void *to, size_t count, int type, int op, void *comm, void *stream);
	int (*AllGather)(void *from, void *to, size_t count, int type, void *comm, void *stream);
	int (*Broadcast)(void *from, void *to, size_t count, int type, int root, void *comm, void *stream);
	int (*Send)(const void *from, size_t count, int type, int peer, void *comm, void *stream);
	int (*Recv)(void *to, size_t count, int type, int peer, void *comm, void *stream);
	int (*CommDestroy)(void *comm);
	const char *(*GetErrorString)(int);
} api;

static void *library;

// The threads that oneCCL starts inherit this name from ours.
static const char thread_name[16] = "cleave-oneccl";
static atomic_bool crashed;
static void (*earlier_terminate)(void);

// oneCCL's worker calls std::terminate when a connection breaks. Parking that thread keeps the
// process alive to say which rank was lost.
static void on_terminate(void) {
	char name[sizeof thread_name] = "";
	prctl(PR_GET_NAME, name);
	if (strcmp(name, thread_name) != 0) earlier_terminate();
	crashed = true;
	for (;;) pause();
}

const char *oneccl_preload(const char *path) { return dlopen(path, RTLD_NOW) ? NULL : dlerror(); }

const char *oneccl_load(const char *api_path, const char *core_path) {
	// The GPU core has the same soname. Once ours is loaded, the plugin cannot pick that one.
	library = dlopen(api_path, RTLD_NOW);
	if (!library || !dlopen(core_path, RTLD_NOW)) return dlerror();
	void (*(*set_terminate)(void (*)(void)))(void) = dlsym(library, "_ZSt13set_terminatePFvvE");
	if (set_terminate) earlier_terminate = set_terminate(on_terminate);
#define FIND(name) (*(void **)&api.name = dlsym(library, "oneccl" #name))
	if (FIND(GetVersion) && FIND(GetUniqueId) && FIND(CommInitRank) && FIND(AllReduce) && FIND(AllGather) &&
	    FIND(Broadcast) && FIND(Send) && FIND(Recv) && FIND(CommDestroy) && FIND(GetErrorString)) {
		return NULL;
	}
	return dlerror();
}

// Does `stream.clear(std::ios::badbit)`, after which the stream writes nothing.
static void mute_stream(const char *symbol) {
	enum { BADBIT = 1, VIRTUAL_BASE_SLOT = -3 }; // of the Itanium C++ ABI
	void (*clear)(void *ios, int state) = dlsym(library, "_ZNSt9basic_iosIcSt11char_traitsIcEE5clearESt12_Ios_Iostate");
	char *stream = dlsym(library, symbol);
	if (clear && stream) clear(stream + (*(ptrdiff_t **)stream)[VIRTUAL_BASE_SLOT], BADBIT);
}

void oneccl_divert_output(bool mute) {
#ifdef __GLIBC__ // oneCCL loads with no other C library
	fflush(stdout);
	stdout->_fileno = STDERR_FILENO;
#endif
	if (mute) {
		mute_stream("_ZSt4cout");
		mute_stream("_ZSt4cerr");
	}
}

// Leaves the data as ONECCL_ALL_GATHER does, but on rank 0 alone.
static int gather(oneccl_end *end) {
	float *own = (float *)end->data, *all = own + end->count;
	if (end->rank > 0) return api.Send(own, end->count, TYPE_FLOAT32, 0, end->comm, NULL);
	memcpy(all, own, end->count * sizeof(float));
	int result = 0;
	for (int rank = 1; rank < end->size && !result; rank++) result = api.Recv(all + rank * end->count, end->count, TYPE_FLOAT32, rank, end->comm, NULL);
	return result;
}

static int perform(oneccl_end *end) {
	char *data = end->data;
	switch (end->operation) {
	case ONECCL_VERSION: return api.GetVersion((int *)data);
	case ONECCL_MAKE_ID: return api.GetUniqueId((unique_id *)data);
	case ONECCL_JOIN: return api.CommInitRank(&end->comm, end->size, *(unique_id *)data, end->rank);
	case ONECCL_ALL_REDUCE: return api.AllReduce(data, data, end->count, TYPE_FLOAT32, OP_SUM, end->comm, NULL);
	case ONECCL_ALL_GATHER: return api.AllGather(data, (float *)data + end->count, end->count, TYPE_FLOAT32, end->comm, NULL);
	case ONECCL_GATHER: return gather(end);
	case ONECCL_BROADCAST: return api.Broadcast(data, data, end->count, TYPE_UINT8, end->root, end->comm, NULL);
	case ONECCL_LEAVE: return end->comm ? api.CommDestroy(end->comm) : 0;
	}
	return 0;
}

static void *serve(void *argument) {
	oneccl_end *end = argument;
	prctl(PR_SET_NAME, thread_name);
	for (int leaving = 0; !leaving;) {
		while (sem_wait(&end->requested)) continue;
		leaving = end->operation == ONECCL_LEAVE;
		end->result = perform(end);
		sem_post(&end->answered);
	}
	return NULL;
}

oneccl_end *oneccl_start(int rank, int size) {
	oneccl_end *end = calloc(1, sizeof *end);
	if (!end) return NULL;
	end->rank = rank, end->size = size;
	sem_init(&end->requested, 0, 0);
	sem_init(&end->answered, 0, 0);
	// Signals are for Go's threads: oneCCL takes an interrupted system call for a failure.
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_t thread;
	int error = pthread_create(&thread, NULL, serve, end);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error) {
		free(end);
		errno = error;
		return NULL;
	}
	pthread_detach(thread);
	return end;
}

int oneccl_call(oneccl_end *end, oneccl_operation operation, size_t count, int root, long wait_ms) {
	end->operation = operation, end->count = count, end->root = root;
	sem_post(&end->requested);
	return oneccl_wait(end, wait_ms);
}

int oneccl_wait(oneccl_end *end, long wait_ms) {
	struct timespec until;
	clock_gettime(CLOCK_REALTIME, &until);
	long ns = until.tv_nsec + wait_ms * 1000000;
	until.tv_sec += ns / 1000000000, until.tv_nsec = ns % 1000000000;
	while (sem_timedwait(&end->answered, &until)) {
		if (errno != EINTR) return crashed ? GENERIC_ERROR : ONECCL_PENDING;
	}
	return end->result;
}

void oneccl_free(oneccl_end *end) {
	free(end->data);
	free(end);
}

const char *oneccl_explain(int result) { return api.GetErrorString(result); }
