#define FILL model_fill_avx512
#include "avx512.h"

#include "isa_avx512.h"
#include "set.h"
