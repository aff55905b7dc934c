#define TARGET "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16"
#define USE_BF16
#define FILL ck_fill_avx512bf16
#include "target.h"

#include "isa_avx512.h"
#include "set.h"
