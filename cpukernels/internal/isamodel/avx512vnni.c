#define USE_VNNI
#define FILL model_fill_avx512vnni
#include "avx512.h"

#include "isa_avx512.h"
#include "set.h"
