package cpukernels

// #include <asm/hwcap.h>
// #include <sys/auxv.h>
// #include "kernels.h"
import "C"

import "unsafe"

func vectorSets() []*kernelSet {
	neon := func(t unsafe.Pointer) { C.ck_fill_neon((*C.ck_kernels)(t)) }
	i8mm := func(t unsafe.Pointer) { C.ck_fill_i8mm((*C.ck_kernels)(t)) }

	const dotProduct, matrixProducts = C.HWCAP_ASIMDDP, C.HWCAP2_I8MM | C.HWCAP2_BF16
	hasNEON := C.getauxval(C.AT_HWCAP)&dotProduct != 0
	return []*kernelSet{
		newSet("i8mm", hasNEON && C.getauxval(C.AT_HWCAP2)&matrixProducts == matrixProducts, neon, i8mm),
		newSet("neon", hasNEON, neon),
	}
}
