#define TARGET "arch=armv8.2-a+dotprod+i8mm+bf16"
#define USE_BF16
#define USE_MMLA
#define FILL ck_fill_i8mm
#include "target.h"

#include "isa_neon.h"
#include "set.h"
