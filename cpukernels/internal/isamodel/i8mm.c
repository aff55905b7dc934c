#define USE_BF16
#define USE_MMLA
#define FILL model_fill_i8mm
#include "neon.h"

#include "isa_neon.h"
#include "set.h"
