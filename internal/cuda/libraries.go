// Package cuda is the backend.Device that runs on an NVIDIA GPU. It loads the driver, NVRTC and
// cuBLAS when asked to, so building it needs no toolkit and a CPU run touches none of them.
package cuda

/*
#cgo LDFLAGS: -ldl
#include "calls.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"unsafe"
)

// ErrUnavailable marks a missing driver, GPU or NVRTC.
var ErrUnavailable = errors.New("CUDA is not available")

// These variables each name a library's file, which ends the search for it.
const (
	driverVariable = "CLEAVE_CUDA_DRIVER"
	nvrtcVariable  = "CLEAVE_NVRTC"
	cublasVariable = "CLEAVE_CUBLAS"
)

const (
	driverFile = "libcuda.so.1"
	// oldestMajor is the first CUDA whose NVRTC cleave has been checked with.
	oldestMajor = 12
	// checkoutRoot is where `make test` installs NVRTC.
	checkoutRoot = ".tools/cuda"
	installHint  = " in the active environment, or set CUDA_HOME to a toolkit"
)

// A Version is that of CUDA.
type Version struct{ Major, Minor int }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// libraries are never unloaded, as NVIDIA's keep threads and exit handlers.
type libraries struct {
	calls         *C.calls
	driver, nvrtc Version
	nvrtcPath     string
}

func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])) }

// load binds the first of the files that opens, and returns its path.
func load(files []string, bind func(library unsafe.Pointer) (missing *C.char)) (path string, err error) {
	runtime.LockOSThread() // the loader's complaint belongs to the thread
	defer runtime.UnlockOSThread()
	for _, path = range files {
		if library := C.dlopen(cString(path), C.RTLD_NOW|C.RTLD_LOCAL); library == nil {
			err = cmp.Or(err, errors.New(C.GoString(C.dlerror())))
		} else if missing := bind(library); missing != nil {
			err = cmp.Or(err, fmt.Errorf("%s has no %s", path, C.GoString(missing)))
		} else {
			return path, nil
		}
	}
	return "", err
}

func loadDriver() (*libraries, error) {
	l := &libraries{calls: new(C.calls)}
	_, err := load([]string{cmp.Or(os.Getenv(driverVariable), driverFile)}, func(library unsafe.Pointer) *C.char { return C.bind_driver(l.calls, library) })
	if err != nil {
		return nil, fmt.Errorf("%w: %w; install NVIDIA's driver, start a container with --gpus all, or use --device cpu", ErrUnavailable, err)
	}
	var version C.int
	if status := C.cuInit(l.calls, 0); status == C.CUDA_ERROR_NO_DEVICE {
		return nil, errNoGPU()
	} else if err := cmp.Or(l.failure("cuInit", status), l.failure("cuDriverGetVersion", C.cuDriverGetVersion(l.calls, &version))); err != nil {
		return nil, fmt.Errorf("%w: %w; see whether nvidia-smi works", ErrUnavailable, err)
	}
	if l.driver = (Version{int(version) / 1000, int(version) % 1000 / 10}); l.driver.Major < oldestMajor {
		return nil, fmt.Errorf("%w: the driver is for CUDA %v; install one for CUDA %d or later", ErrUnavailable, l.driver, oldestMajor)
	}
	return l, nil
}

func errNoGPU() error {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		return fmt.Errorf("%w: CUDA_VISIBLE_DEVICES=%q names no GPU; nvidia-smi -L lists them", ErrUnavailable, visible)
	}
	return fmt.Errorf("%w: the driver finds no GPU; see whether nvidia-smi does, or use --device cpu", ErrUnavailable)
}

// failure turns a status of the driver into an error.
func (l *libraries) failure(call string, status C.uint) error {
	if status == 0 {
		return nil
	}
	var text *C.char
	if C.cuGetErrorString(l.calls, status, &text) != 0 {
		return fmt.Errorf("%s: CUDA error %d", call, status)
	}
	return fmt.Errorf("%s: %s (CUDA error %d)", call, C.GoString(text), status)
}

func (l *libraries) loadNVRTC() error {
	var major, minor C.int
	path, err := load(l.candidates(nvrtcVariable, "libnvrtc"), func(library unsafe.Pointer) *C.char { return C.bind_nvrtc(l.calls, library) })
	if err == nil {
		err = nvrtcFailure("nvrtcVersion", C.nvrtcVersion(l.calls, &major, &minor))
	}
	if err == nil && int(major) > l.driver.Major {
		err = fmt.Errorf("%s is for CUDA %d, and the driver for %v", path, major, l.driver)
	}
	if err != nil {
		return fmt.Errorf("%w: %w; NVRTC compiles the kernels: pip install nvidia-cuda-nvrtc-cu12%s", ErrUnavailable, err, installHint)
	}
	l.nvrtcPath, l.nvrtc = path, Version{int(major), int(minor)}
	return nil
}

func (l *libraries) loadCuBLAS() (path string, err error) {
	return load(l.candidates(cublasVariable, "libcublas"), func(library unsafe.Pointer) *C.char { return C.bind_cublas(l.calls, library) })
}

// candidates lists the files that may hold a library of the toolkit. A driver runs the code of its
// own major version and of older ones.
func (l *libraries) candidates(variable, name string) (files []string) {
	if file := os.Getenv(variable); file != "" {
		return []string{file}
	}
	roots := []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")}
	if self, err := os.Executable(); err == nil {
		roots = append(roots, filepath.Join(self, "..", checkoutRoot))
	}
	var names []string
	for major := l.driver.Major; major >= oldestMajor; major-- {
		names = append(names, fmt.Sprintf("%s.so.%d", name, major))
	}
	for _, root := range append(roots, os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX"), "/usr/local/cuda") {
		for _, name := range names {
			files = append(files, filesBelow(root, name)...)
		}
	}
	return append(files, names...) // the system's loader looks for a bare name
}

// filesBelow looks where a toolkit, a conda environment and NVIDIA's wheels keep their libraries.
func filesBelow(root, name string) (files []string) {
	if root == "" {
		return nil
	}
	for _, folder := range []string{"lib64", "lib", "nvidia/*/lib", "lib/python*/site-packages/nvidia/*/lib"} {
		found, _ := fs.Glob(os.DirFS(root), folder+"/"+name) // fails only for a bad pattern
		for _, file := range found {
			files = append(files, filepath.Join(root, file))
		}
	}
	return files
}
