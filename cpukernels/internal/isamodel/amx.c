#define USE_VNNI
#define USE_AMX
#define FILL model_fill_amx
#include "avx512.h"

#include "amx.h"
#include "isa_avx512.h"
#include "set.h"
