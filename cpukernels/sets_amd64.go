package cpukernels

// #include "kernels.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/unix"
)

func vectorSets() []*kernelSet {
	avx2 := func(t unsafe.Pointer) { C.ck_fill_avx2((*C.ck_kernels)(t)) }
	avxVNNI := func(t unsafe.Pointer) { C.ck_fill_avxvnni((*C.ck_kernels)(t)) }
	avx512 := func(t unsafe.Pointer) { C.ck_fill_avx512((*C.ck_kernels)(t)) }
	avx512VNNI := func(t unsafe.Pointer) { C.ck_fill_avx512vnni((*C.ck_kernels)(t)) }
	avx512BF16 := func(t unsafe.Pointer) { C.ck_fill_avx512bf16((*C.ck_kernels)(t)) }
	amx := func(t unsafe.Pointer) { C.ck_fill_amx((*C.ck_kernels)(t)) }

	has := cpuid.CPU.Supports
	hasAVX2 := has(cpuid.AVX2, cpuid.FMA3, cpuid.F16C)
	hasAVX512 := hasAVX2 && has(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL)
	hasVNNI := hasAVX512 && has(cpuid.AVX512VNNI)
	hasBF16 := hasVNNI && has(cpuid.AVX512BF16)
	hasAMX := hasBF16 && has(cpuid.AMXTILE, cpuid.AMXINT8, cpuid.AMXBF16) && systemKnowsTiles()
	matrixUnit := newSet("amx", hasAMX, avx512, avx512VNNI, avx512BF16, amx)
	matrixUnit.permission = askForTiles
	return []*kernelSet{
		matrixUnit,
		newSet("avx512bf16", hasBF16, avx512, avx512VNNI, avx512BF16),
		newSet("avx512vnni", hasVNNI, avx512, avx512VNNI),
		newSet("avx512", hasAVX512, avx512),
		newSet("avxvnni", hasAVX2 && has(cpuid.AVXVNNI), avx2, avxVNNI),
		newSet("avx2", hasAVX2, avx2),
	}
}

// Requests of arch_prctl, and the part of a thread's state that AMX's registers are.
const getSupportedState, requestState, tileData = 0x1021, 0x1023, 18

func systemKnowsTiles() bool {
	var parts uint64
	_, _, errno := unix.RawSyscall(unix.SYS_ARCH_PRCTL, getSupportedState, uintptr(unsafe.Pointer(&parts)), 0)
	return errno == 0 && parts>>tileData&1 == 1
}

// askForTiles holds for the whole process, and raises the least size of its signal stacks.
func askForTiles() error {
	if _, _, errno := unix.RawSyscall(unix.SYS_ARCH_PRCTL, requestState, tileData, 0); errno != 0 {
		return fmt.Errorf("the operating system does not grant the use of AMX's tiles: %w", errno)
	}
	return nil
}
