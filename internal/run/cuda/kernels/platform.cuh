// All that only a GPU can compile. The test driver has its own version of this file.

// Room for two blocks is 128 registers a thread. Left to choose, the assembler takes fewer and spills.
#define KERNEL(name, arguments) extern "C" __global__ void __launch_bounds__(THREADS, 2) name(const arguments a)
#define DEVICE static __device__ __forceinline__

DEVICE float from_half(unsigned short half) {
	float x;
	asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
	return x;
}

DEVICE unsigned short to_half(float x) {
	unsigned short half;
	asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
	return half;
}
