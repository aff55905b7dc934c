#define TARGET "avx2,fma,f16c,avxvnni"
#define USE_VNNI
#define FILL ck_fill_avxvnni
#include "target.h"

#include "isa_avx2.h"
#include "set.h"
