// Package avx512model compiles the AVX-512 kernels against a model of their intrinsics, so that
// tests run them on any CPU. Only tests import it.
package avx512model

/*
#cgo CFLAGS: -O1 -std=c11 -Wall -Wextra -Wno-psabi -I${SRCDIR}/../..
#cgo LDFLAGS: -lm
#include "kernels.h"
void model_fill_avx512(ck_kernels *);
void model_fill_avx512vnni(ck_kernels *);
void model_fill_avx512bf16(ck_kernels *);
*/
import "C"

import (
	"unsafe"

	// The build cache does not see headers of another folder. This import rebuilds the model with them.
	_ "github.com/cleave/cleave/cpukernels"
)

// Base fills a kernel table with the AVX-512 set.
func Base(table unsafe.Pointer) { C.model_fill_avx512((*C.ck_kernels)(table)) }

// VNNI replaces the integer products.
func VNNI(table unsafe.Pointer) { C.model_fill_avx512vnni((*C.ck_kernels)(table)) }

// BF16 replaces the bf16 products.
func BF16(table unsafe.Pointer) { C.model_fill_avx512bf16((*C.ck_kernels)(table)) }
