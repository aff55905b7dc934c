// The body of a kernel set. A set's file chooses the target, includes its primitives, names the
// fill function FILL and includes this file.

#if defined(USE_AMX)
#include "tile_amx.h"
void FILL(ck_kernels *k) { fill_amx_tiles(k); }
#elif defined(USE_MMLA)
#include "tile_float.h"
#include "tile_mmla.h"

void FILL(ck_kernels *k) {
	fill_float_tiles(k);
	fill_mmla_tiles(k);
}
#elif defined(USE_BF16)
#include "tile_float.h"
void FILL(ck_kernels *k) { fill_float_tiles(k); }
#elif defined(USE_VNNI)
#include "tile_cache.h"
#include "tile_int.h"
#include "tile_nested.h"

void FILL(ck_kernels *k) {
	fill_int_tiles(k);
	fill_nested_tiles(k);
	fill_cache_tiles(k);
}
#else
#include "tile_cache.h"
#include "tile_float.h"
#include "tile_fp8.h"
#include "tile_int.h"
#include "tile_nested.h"
#include "vector_math.h"
#include "vector_pack.h"
#include "vector_rows.h"
#include "vector_state.h"

void FILL(ck_kernels *k) {
	fill_float_tiles(k);
	fill_int_tiles(k);
	fill_nested_tiles(k);
	fill_cache_tiles(k);
	fill_fp8_tiles(k);
	fill_math(k);
	fill_pack(k);
	fill_rows(k);
	fill_state(k);
}
#endif

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
