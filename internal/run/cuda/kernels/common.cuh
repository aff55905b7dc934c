// Small pieces that several kernels use.

#define UNROLLED _Pragma("unroll")

enum { WARP = 32, PIECE_BYTES = 16 };

DEVICE float *row_of(const rows &x, int row) { return x.data + (long long)row * x.stride; }

// The number of this thread along a row that the blocks of the grid's x share.
DEVICE int column() { return blockIdx.x * THREADS + threadIdx.x; }

DEVICE float limited(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; } // a NaN stays one

DEVICE float warp_sum(float x) {
	UNROLLED for (int distance = WARP / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
	return x;
}

DEVICE float warp_max(float x) {
	UNROLLED for (int distance = WARP / 2; distance > 0; distance /= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, distance));
	return x;
}

DEVICE float block_sum(float x) {
	__shared__ float sums[THREADS / WARP];
	x = warp_sum(x);
	if (threadIdx.x % WARP == 0) sums[threadIdx.x / WARP] = x;
	__syncthreads();
	float sum = 0;
	UNROLLED for (int warp = 0; warp < THREADS / WARP; warp++) sum += sums[warp];
	__syncthreads(); // the next sum uses the same memory
	return sum;
}

// Reads memory as fast as it comes, to measure the device.
KERNEL(read_memory, read_arguments) {
	unsigned seen = 0;
	_Pragma("unroll 4") for (long long i = column(); i < a.pieces; i += (long long)gridDim.x * THREADS) {
		const uint4 piece = ((const uint4 *)a.data)[i];
		seen ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
	}
	if (seen == 0x5eed5eed) *a.result = seen; // keeps the loads
}
