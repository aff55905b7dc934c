// Makes the calls of api.h reachable from Go, which cannot call through a pointer.
#ifndef CALLS_H
#define CALLS_H

#include <dlfcn.h>
#include <stdint.h>

#include "api.h"

#define ALL_CALLS(X) DRIVER_CALLS(X) NVRTC_CALLS(X) CUBLAS_CALLS(X)
#define UNPACK(...) __VA_ARGS__

#define CONSTANT(name, value) name = value,
enum { DRIVER_CONSTANTS(CONSTANT) NVRTC_CONSTANTS(CONSTANT) CUBLAS_CONSTANTS(CONSTANT) };

#define POINTER(name, suffix, parameters, arguments) unsigned(*name) parameters;
typedef struct {
	ALL_CALLS(POINTER)
} calls;

#define CALLER(name, suffix, parameters, arguments) \
	static inline unsigned name(const calls *table, UNPACK parameters) { return table->name arguments; }
ALL_CALLS(CALLER)

// Each binder returns the first symbol that the library lacks.
#define BIND(name, suffix, parameters, arguments) \
	if (!(table->name = (unsigned(*) parameters)dlsym(library, #name #suffix))) return #name #suffix;
static inline const char *bind_driver(calls *table, void *library) { DRIVER_CALLS(BIND) return NULL; }
static inline const char *bind_nvrtc(calls *table, void *library) { NVRTC_CALLS(BIND) return NULL; }
static inline const char *bind_cublas(calls *table, void *library) { CUBLAS_CALLS(BIND) return NULL; }

// cgo lets Go pass no pointer to its own pointers, so the list of arguments is made here.
static inline unsigned launch(const calls *table, cuda_function function, int x, int y, int z, int threads, cuda_stream stream, void *argument) {
	return cuLaunchKernel(table, function, x, y, z, threads, 1, 1, 0, stream, &argument, NULL);
}

// Sets c to a·b + beta·c, by columns.
static inline unsigned multiply(const calls *table, cublas_handle handle, int m, int n, int k, cuda_address a, int lda, cuda_address b, int ldb,
                                float beta, cuda_address c, int ldc) {
	const float one = 1;
	return cublasSgemm(table, handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, (float *)(uintptr_t)a, lda, (float *)(uintptr_t)b, ldb, &beta,
	                   (float *)(uintptr_t)c, ldc);
}

#endif
