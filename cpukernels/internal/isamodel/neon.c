#define FILL model_fill_neon
#include "neon.h"

#include "isa_neon.h"
#include "set.h"
