#define FILL ck_fill_portable
#include "isa_portable.h"
#include "set.h"
