// What the parts of the test driver share.
#ifndef DRIVER_H
#define DRIVER_H

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "api.h"

// Holds the definitions to the declarations that the host code uses.
#define DECLARE(name, suffix, parameters, arguments) extern "C" unsigned name##suffix parameters;
DRIVER_CALLS(DECLARE)
NVRTC_CALLS(DECLARE)
CUBLAS_CALLS(DECLARE)
#define CONSTANT(name, value) name = value,
enum { DRIVER_CONSTANTS(CONSTANT) NVRTC_CONSTANTS(CONSTANT) CUBLAS_CONSTANTS(CONSTANT) };

// Allocations maps the first address of each to its end.
struct Allocations : std::map<uintptr_t, uintptr_t> {
	const value_type *holding(uintptr_t address, size_t bytes) const {
		auto next = upper_bound(address);
		return next != begin() && address + bytes <= (--next)->second ? &*next : nullptr;
	}
};

struct CUctx_st {
	int users = 0, modules = 0;
	Allocations memory, pinned;
	std::vector<cuda_stream> streams;
	// Like a real context, it is of no more use after a kernel's fault.
	std::string fault;
};

// Work runs as late as it may, so that a missing wait in the host code gives a wrong result.
struct CUstream_st {
	cuda_context context;
	std::vector<std::function<void()>> work;
};

struct CUfunc_st {
	std::string name;
	void (*entry)(const void *argument);
	unsigned argument_bytes;
	uintptr_t shared_begin, shared_end;
};

struct Index {
	unsigned x, y, z;
};

// Runs a kernel, and returns its first fault or nothing.
std::string run_grid(const CUfunc_st &kernel, const Allocations &memory, Index grid, unsigned threads, const std::vector<char> &argument);

// Ends the process where the host code breaks a rule of the API.
void require(bool holds, const char *rule);

// Reports whether $CLEAVE_TEST_FAIL, which is NAME or NAME@N, wants this call to fail: all of that
// name, or those after the Nth since the variable changed.
bool told_to_fail(const char *call);

extern std::mutex one_at_a_time;

#define API_CALL \
	std::lock_guard lock(one_at_a_time); \
	if (told_to_fail(__func__)) return 999

#endif
