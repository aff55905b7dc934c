#define USE_BF16
#define FILL model_fill_avx512bf16
#include "avx512.h"

#include "isa_avx512.h"
#include "set.h"
