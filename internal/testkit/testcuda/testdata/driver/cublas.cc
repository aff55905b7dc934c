// cuBLAS: the one product that cleave uses, as its manual defines it.
#include <algorithm>
#include <bit>

#include "driver.h"

enum { INVALID_VALUE = 7 };

struct cublasContext {
	cuda_stream stream;
	bool tf32;
};

unsigned cublasCreate_v2(cublas_handle *handle) {
	API_CALL;
	return *handle = new cublasContext{}, 0;
}

unsigned cublasDestroy_v2(cublas_handle handle) {
	API_CALL;
	delete handle;
	return 0;
}

unsigned cublasSetStream_v2(cublas_handle handle, cuda_stream stream) {
	API_CALL;
	return handle->stream = stream, 0;
}

unsigned cublasSetMathMode(cublas_handle handle, unsigned mode) {
	API_CALL;
	return handle->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH, 0;
}

unsigned cublasSgemm_v2(cublas_handle handle, unsigned transpose_a, unsigned transpose_b, int m, int n, int k, const float *alpha, const float *a, int lda,
                        const float *b, int ldb, const float *beta, float *c, int ldc) {
	API_CALL;
	require(handle->stream && transpose_a == CUBLAS_OP_N && transpose_b == CUBLAS_OP_N, "a kind of product that the test driver lacks");
	if (std::min({m, n, k}) < 1 || lda < m || ldb < k || ldc < m) return INVALID_VALUE;
	cuda_context context = handle->stream->context;
	handle->stream->work.push_back([=, alpha = *alpha, beta = *beta, last_place = handle->tf32 ? 1u << 13 : 1u] {
		auto inside = [=](const float *x, int rows, int columns, size_t stride) { return context->memory.holding((uintptr_t)x, 4 * ((columns - 1) * stride + rows)); };
		auto rounded = [=](float x) { return std::bit_cast<float>((std::bit_cast<unsigned>(x) + last_place / 2) & -last_place); };
		if (!inside(a, m, k, lda) || !inside(b, k, n, ldb) || !inside(c, m, n, ldc)) {
			context->fault = "cublasSgemm: a matrix is out of bounds";
			return;
		}
		for (size_t column = 0; column < size_t(n); column++) {
			std::vector<float> sums(m);
			for (size_t i = 0; i < size_t(k); i++) {
				for (int row = 0; row < m; row++) sums[row] += rounded(a[i * lda + row]) * rounded(b[column * ldb + i]);
			}
			for (int row = 0; row < m; row++) c[column * ldc + row] = alpha * sums[row] + (beta ? beta * c[column * ldc + row] : 0);
		}
	});
	return 0;
}
