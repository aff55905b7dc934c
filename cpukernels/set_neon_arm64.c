#define TARGET "arch=armv8.2-a+dotprod"
#define FILL ck_fill_neon
#include "target.h"

#include "isa_neon.h"
#include "set.h"
