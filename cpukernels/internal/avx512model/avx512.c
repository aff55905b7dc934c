#define FILL model_fill_avx512
#include "intrinsics.h"

#include "isa_avx512.h"
#include "set.h"
