#define TARGET "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,amx-tile,amx-int8,amx-bf16"
#define USE_VNNI
#define USE_AMX
#define FILL ck_fill_amx
#include "target.h"

#include "isa_avx512.h"
#include "set.h"
