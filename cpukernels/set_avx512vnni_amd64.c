#define TARGET "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#define USE_VNNI
#define FILL ck_fill_avx512vnni
#include "target.h"

#include "isa_avx512.h"
#include "set.h"
