package cpukernels

// #include "kernels.h"
import "C"

import (
	"unsafe"

	"github.com/klauspost/cpuid/v2"
)

func vectorSets() []*kernelSet {
	avx2 := func(t unsafe.Pointer) { C.ck_fill_avx2((*C.ck_kernels)(t)) }
	avxVNNI := func(t unsafe.Pointer) { C.ck_fill_avxvnni((*C.ck_kernels)(t)) }
	avx512 := func(t unsafe.Pointer) { C.ck_fill_avx512((*C.ck_kernels)(t)) }
	avx512VNNI := func(t unsafe.Pointer) { C.ck_fill_avx512vnni((*C.ck_kernels)(t)) }
	avx512BF16 := func(t unsafe.Pointer) { C.ck_fill_avx512bf16((*C.ck_kernels)(t)) }

	has := cpuid.CPU.Supports
	hasAVX2 := has(cpuid.AVX2, cpuid.FMA3, cpuid.F16C)
	hasAVX512 := hasAVX2 && has(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL)
	hasVNNI := hasAVX512 && has(cpuid.AVX512VNNI)
	return []*kernelSet{
		newSet("avx512bf16", hasVNNI && has(cpuid.AVX512BF16), avx512, avx512VNNI, avx512BF16),
		newSet("avx512vnni", hasVNNI, avx512, avx512VNNI),
		newSet("avx512", hasAVX512, avx512),
		newSet("avxvnni", hasAVX2 && has(cpuid.AVXVNNI), avx2, avxVNNI),
		newSet("avx2", hasAVX2, avx2),
	}
}
