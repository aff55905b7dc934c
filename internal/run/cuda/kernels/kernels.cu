// The kernels include no header of the toolkit, so NVRTC alone compiles them.
#include "arguments.h"
#include "platform.cuh"

#include "common.cuh"
#include "formats.cuh"

#include "attention.cuh"
#include "products.cuh"
#include "rows.cuh"
