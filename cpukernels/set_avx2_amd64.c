#define TARGET "avx2,fma,f16c"
#define FILL ck_fill_avx2
#include "target.h"

#include "isa_avx2.h"
#include "set.h"
