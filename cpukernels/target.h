// Compiles the rest of the file for the instructions named in TARGET. cgo has no flags per file.
#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif
#include <math.h>
#include <string.h>

#include "kernels.h"

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define USE_TARGET(names) PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#else
#define USE_TARGET(names) PRAGMA(GCC target(names))
#endif
USE_TARGET(TARGET)
