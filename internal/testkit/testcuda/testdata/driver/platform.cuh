// Stands in for the kernels' platform.cuh and for what CUDA builds in, so that a C++ compiler takes the kernels.

// Each kernel gets an entry that the driver can call without knowing the type of its argument.
#define KERNEL(name, arguments) \
	static void name##_body(const arguments a); \
	extern "C" { \
	extern const unsigned name##_argument_bytes = sizeof(arguments); \
	void name##_entry(const void *argument) { name##_body(*(const arguments *)argument); } \
	} \
	static void name##_body(const arguments a)
#define DEVICE static inline __attribute__((always_inline))
// One block runs at a time.
#define __shared__ static

struct dim3 {
	unsigned x, y, z;
};
struct alignas(8) uint2 {
	unsigned x, y;
};
struct alignas(16) uint4 {
	unsigned x, y, z, w;
};
struct alignas(8) float2 {
	float x, y;
};
struct alignas(16) float4 {
	float x, y, z, w;
};

extern "C" {
// These do not change while a thread lives, which is all that the compiler needs to know.
__attribute__((const)) dim3 thread_index(), block_index(), block_size(), grid_size();
void __syncthreads(), __syncwarp();
float __shfl_xor_sync(unsigned mask, float x, int distance);
float from_half(unsigned short half);
unsigned short to_half(float x);
float expf(float), erff(float), tanhf(float), sqrtf(float), fmaxf(float, float), fmaf(float, float, float);

// The module's static memory, which is all shared memory.
extern char __bss_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));
extern char *const shared_memory[] = {__bss_start, _end};
}

#define threadIdx thread_index()
#define blockIdx block_index()
#define blockDim block_size()
#define gridDim grid_size()

template <class T> DEVICE T __ldg(const T *from) { return *from; }
DEVICE int min(int a, int b) { return a < b ? a : b; }
DEVICE int max(int a, int b) { return a > b ? a : b; }
DEVICE float2 make_float2(float x, float y) { return {x, y}; }
DEVICE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
DEVICE float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
DEVICE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
	const unsigned long long bytes = (unsigned long long)high << 32 | low;
	unsigned result = 0;
	_Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) result |= (unsigned)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
	return result;
}
