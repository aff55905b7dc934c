// Package isamodel compiles the kernels of AVX-512, AMX and Arm against models of their instructions, so that
// tests run them on any CPU. Only tests import it.
package isamodel

/*
#cgo CFLAGS: -O1 -std=c11 -Wall -Wextra -Wno-psabi -I${SRCDIR}/../..
#cgo LDFLAGS: -lm
#include "kernels.h"
void model_fill_avx512(ck_kernels *);
void model_fill_avx512vnni(ck_kernels *);
void model_fill_avx512bf16(ck_kernels *);
void model_fill_amx(ck_kernels *);
void model_fill_neon(ck_kernels *);
void model_fill_i8mm(ck_kernels *);
*/
import "C"

import (
	"unsafe"

	// The build cache does not see headers of another folder. This import rebuilds the model with them.
	_ "github.com/cleave/cleave/cpukernels"
)

// A Set is the model of a kernel set.
type Set struct {
	// Name is that of the real set.
	Name string
	// Fills make its table, in order.
	Fills []func(table unsafe.Pointer)
}

// Sets lists the models.
var Sets = []Set{
	{"avx512", []func(unsafe.Pointer){avx512}},
	{"avx512bf16", []func(unsafe.Pointer){avx512, vnni, bf16}},
	{"amx", []func(unsafe.Pointer){avx512, vnni, bf16, amx}},
	{"neon", []func(unsafe.Pointer){neon}},
	{"i8mm", []func(unsafe.Pointer){neon, i8mm}},
}

func avx512(table unsafe.Pointer) { C.model_fill_avx512((*C.ck_kernels)(table)) }
func vnni(table unsafe.Pointer)   { C.model_fill_avx512vnni((*C.ck_kernels)(table)) }
func bf16(table unsafe.Pointer)   { C.model_fill_avx512bf16((*C.ck_kernels)(table)) }
func amx(table unsafe.Pointer)    { C.model_fill_amx((*C.ck_kernels)(table)) }
func neon(table unsafe.Pointer)   { C.model_fill_neon((*C.ck_kernels)(table)) }
func i8mm(table unsafe.Pointer)   { C.model_fill_i8mm((*C.ck_kernels)(table)) }
