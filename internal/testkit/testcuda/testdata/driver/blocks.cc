// Runs a kernel's blocks one after another, with a fiber for each thread, and checks every access.
//
// The kernels are compiled with the instrumentation of ThreadSanitizer and UndefinedBehaviorSanitizer,
// and the hooks at the end of this file take the place of those libraries.
#undef _FORTIFY_SOURCE // which forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstring>

#include "driver.h"

namespace {

enum { WARP = 32, MOST_THREADS = 256, STACK_BYTES = 64 << 10 };
enum State { READY, AT_SHUFFLE, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Fiber {
	jmp_buf registers;
	State state;
	// Two, so that a lane may offer its next number before the others have taken the last.
	float offered[2];
	unsigned shuffles;
} fibers[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
jmp_buf scheduler;

// The launch in hand.
const CUfunc_st *kernel;
const Allocations *memory;
alignas(16) char argument[4096];
Index grid, block;
unsigned threads, thread;
std::string fault;
std::pair<uintptr_t, uintptr_t> recent[8];

// The clock ticks at each barrier. An access is ordered before those of other threads once a barrier of both has passed.
uint64_t now, block_began, block_barrier, warp_barrier[MOST_THREADS / WARP];
struct Access {
	uint64_t time : 56, thread : 8;
};
struct Word {
	Access write, first_read, last_read;
};
std::vector<Word> shared_words;

void pause_as(State state) {
	fibers[thread].state = state;
	if (!_setjmp(fibers[thread].registers)) _longjmp(scheduler, 1);
}

[[noreturn]] void fail(const char *what) {
	fault = kernel->name + ": " + what + " in thread " + std::to_string(thread) + " of block " + std::to_string(block.x) + "," + std::to_string(block.y);
	_longjmp(scheduler, 1);
}

void fiber_main() {
	for (;;) {
		pause_as(DONE);
		kernel->entry(argument);
	}
}

// After this first switch, which costs system calls, all are plain jumps.
void start_fibers() {
	for (thread = 0; thread < MOST_THREADS; thread++) {
		ucontext_t context;
		getcontext(&context);
		context.uc_stack = {stacks[thread], 0, STACK_BYTES};
		makecontext(&context, fiber_main, 0);
		if (!_setjmp(scheduler)) setcontext(&context);
	}
}

void resume(unsigned next) {
	thread = next;
	if (!_setjmp(scheduler)) _longjmp(fibers[thread].registers, 1);
}

// Runs a warp as far as it can go alone, and returns whether any lane waits for the block.
bool run_warp(unsigned warp) {
	Fiber *lanes = fibers + warp * WARP;
	for (;;) {
		unsigned states = 0;
		for (unsigned lane = 0; lane < WARP && fault.empty(); lane++) {
			if (lanes[lane].state == READY) resume(warp * WARP + lane);
			states |= 1 << lanes[lane].state;
		}
		if (!fault.empty() || !(states & (1 << AT_SHUFFLE | 1 << AT_WARP_BARRIER))) return states & 1 << AT_BLOCK_BARRIER;
		if (states & (states - 1)) return fault = kernel->name + ": only some lanes of a warp reach a shuffle or a barrier", false;
		if (states == 1 << AT_WARP_BARRIER) warp_barrier[warp] = ++now;
		for (unsigned lane = 0; lane < WARP; lane++) lanes[lane].state = READY;
	}
}

void run_block() {
	block_began = ++now;
	for (unsigned t = 0; t < threads; t++) fibers[t].shuffles = 0;
	for (bool waiting = true; waiting && fault.empty();) {
		block_barrier = ++now, waiting = false;
		for (unsigned t = 0; t < threads; t++) fibers[t].state = READY;
		for (unsigned warp = 0; warp < threads / WARP && fault.empty(); warp++) waiting |= run_warp(warp);
		for (unsigned t = 0; t < threads && waiting && fault.empty(); t++) {
			if (fibers[t].state == DONE) fault = kernel->name + ": only some threads of a block reach a barrier";
		}
	}
}

bool races(Access earlier) {
	return earlier.time >= block_barrier && earlier.thread != thread && (earlier.thread / WARP != thread / WARP || earlier.time >= warp_barrier[thread / WARP]);
}

void check_shared(Word &word, bool writes) {
	if (races(word.write) || (writes && (races(word.first_read) || races(word.last_read)))) fail("a barrier is missing between two accesses to shared memory");
	if (writes) {
		word.write = {now, thread};
		return;
	}
	if (word.write.time < block_began) fail("a barrier or a write is missing before a read of shared memory");
	word.last_read = {now, thread};
	if (word.first_read.time < std::max(block_barrier, warp_barrier[word.first_read.thread / WARP] * (word.first_read.thread / WARP == thread / WARP))) word.first_read = word.last_read;
}

bool within(uintptr_t address, size_t bytes, uintptr_t begin, uintptr_t end) { return address >= begin && address + bytes <= end; }

void check(uintptr_t address, size_t bytes, bool writes) {
	if (within(address, bytes, kernel->shared_begin, kernel->shared_end)) {
		for (size_t i = 0; i < bytes; i += 4) check_shared(shared_words[(address + i - kernel->shared_begin) / 4], writes);
		return;
	}
	if (within(address, bytes, (uintptr_t)stacks[thread], (uintptr_t)stacks[thread] + STACK_BYTES)) return;
	if (!writes && within(address, bytes, (uintptr_t)argument, (uintptr_t)argument + kernel->argument_bytes)) return;
	auto &allocation = recent[address >> 12 & 7];
	if (within(address, bytes, allocation.first, allocation.second)) return;
	if (auto *found = memory->holding(address, bytes)) allocation = *found;
	else fail(writes ? "a write is out of bounds" : "a read is out of bounds");
}

} // namespace

std::string run_grid(const CUfunc_st &function, const Allocations &allocations, Index blocks, unsigned block_threads, const std::vector<char> &bytes) {
	static bool started;
	if (!started) start_fibers();
	kernel = &function, memory = &allocations, grid = blocks, threads = block_threads, fault.clear();
	memcpy(argument, bytes.data(), bytes.size());
	for (auto &allocation : recent) allocation = {};
	shared_words.resize((function.shared_end - function.shared_begin) / 4 + 1);
	// Backwards, as code that counts on an order tends to count on the other one.
	for (unsigned n = grid.x * grid.y * grid.z; n-- > 0 && fault.empty();) {
		block = {n % grid.x, n / grid.x % grid.y, n / grid.x / grid.y};
		run_block();
	}
	started = fault.empty(); // a fault leaves fibers in the middle of the kernel
	return fault;
}

extern "C" {

Index thread_index() { return {thread, 0, 0}; }
Index block_index() { return block; }
Index block_size() { return {threads, 1, 1}; }
Index grid_size() { return grid; }

void __syncthreads() { pause_as(AT_BLOCK_BARRIER); }
void __syncwarp() { pause_as(AT_WARP_BARRIER); }

float __shfl_xor_sync(unsigned mask, float x, int distance) {
	if (mask != ~0u) fail("a shuffle of part of a warp");
	const unsigned turn = fibers[thread].shuffles++ % 2;
	fibers[thread].offered[turn] = x;
	pause_as(AT_SHUFFLE);
	return fibers[thread ^ distance].offered[turn];
}

float from_half(unsigned short half) {
	const int exponent = half >> 10 & 31, digits = half & 1023;
	const float magnitude = exponent == 31 ? (digits ? NAN : INFINITY) : (exponent ? (digits + 1024) * float(1 << (exponent - 1)) : digits) * 0x1p-24f;
	return half >> 15 ? -magnitude : magnitude;
}

unsigned short to_half(float x) {
	const unsigned sign = std::signbit(x) << 15;
	if (!(fabsf(x) < 65520)) return sign | (std::isnan(x) ? 0x7e00 : 0x7c00);
	const int exponent = std::max(ilogbf(x), -14);
	return sign | (((exponent + 14) << 10) + (int)nearbyintf(ldexpf(fabsf(x), 10 - exponent)));
}

#define HOOKS(bytes) \
	void __tsan_read##bytes(uintptr_t address) { check(address, bytes, false); } \
	void __tsan_write##bytes(uintptr_t address) { check(address, bytes, true); } \
	void __tsan_unaligned_read##bytes(uintptr_t address) { check(address, bytes, false); } \
	void __tsan_unaligned_write##bytes(uintptr_t address) { check(address, bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(uintptr_t address, size_t bytes) { check(address, bytes, false); }
void __tsan_write_range(uintptr_t address, size_t bytes) { check(address, bytes, true); }
void __tsan_init() {}
void __tsan_func_entry() {}
void __tsan_func_exit() {}
void __ubsan_handle_out_of_bounds() { fail("an index is out of bounds"); }
void __ubsan_handle_type_mismatch_v1() { fail("an address is misaligned"); }
}
