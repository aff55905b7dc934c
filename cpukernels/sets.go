package cpukernels

// #include <stdlib.h>
// #include "kernels.h"
import "C"

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// A kernelSet is the kernels of one instruction set.
type kernelSet struct {
	name      string
	supported bool
	table     *C.ck_kernels
	// permission, if set, has to be had before the set runs.
	permission func() error
	// check asks for the permission and compares the set with portable C, once.
	check func() error
}

// newSet makes a table by applying fills in order. The table lives as long as the process.
func newSet(name string, supported bool, fills ...func(table unsafe.Pointer)) *kernelSet {
	table := C.calloc(1, C.sizeof_ck_kernels)
	set := &kernelSet{name: name, supported: supported, table: (*C.ck_kernels)(table)}
	for _, fill := range fills {
		if supported { // a fill function is itself compiled for its instruction set
			fill(table)
		}
	}
	set.check = sync.OnceValue(func() error {
		if set.permission != nil {
			if err := set.permission(); err != nil {
				return err
			}
		}
		return selfCheck(set)
	})
	return set
}

var (
	portable *kernelSet
	// sets runs from the best to portable.
	sets []*kernelSet
)

func init() {
	portable = newSet("portable", true, func(t unsafe.Pointer) { C.ck_fill_portable((*C.ck_kernels)(t)) })
	sets = append(vectorSets(), portable)
}

// Supported names the kernel sets that this CPU can run, best first.
func Supported() []string {
	var names []string
	for _, set := range sets {
		if set.supported {
			names = append(names, set.name)
		}
	}
	return names
}

// chooseSet returns the named set or, if that one miscomputes, the next that does not.
func chooseSet(name string, warn func(string)) (*kernelSet, error) {
	first := 0
	if name != "" && name != "auto" {
		first = slices.IndexFunc(sets, func(set *kernelSet) bool { return set.name == name })
		if first < 0 || !sets[first].supported {
			return nil, fmt.Errorf("this CPU has no %q kernels; it has %s", name, strings.Join(Supported(), ", "))
		}
	}
	for _, set := range sets[first : len(sets)-1] {
		if !set.supported {
			continue
		}
		err := set.check()
		if err == nil {
			return set, nil
		}
		if warn != nil {
			warn(fmt.Sprintf("not using the %s kernels: %v", set.name, err))
		}
	}
	return portable, nil
}
