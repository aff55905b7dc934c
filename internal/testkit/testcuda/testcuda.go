// Package testcuda gives tests a CUDA driver. The one in testdata runs the kernels' sources
// on the CPU. It is built when a test asks for it, and is no part of cleave.
package testcuda

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testhosts"
)

// RealGPU reports whether the tests are to use the machine's own driver, as in `make check-gpu`.
func RealGPU() bool { return os.Getenv("CLEAVE_TEST_REAL_GPU") != "" }

// Use makes --device cuda work for the rest of the test, and in its child processes.
func Use(t testing.TB) {
	t.Helper()
	if RealGPU() {
		t.Setenv("CUDA_PATH", inCheckout(".tools/cuda"))
	} else {
		UseTestDriver(t)
	}
}

// UseTestDriver is Use for a test that needs the test driver's checks, its two cards or its failures.
func UseTestDriver(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath(compiler); err != nil {
		testhosts.Unavailable(t, "the CUDA test driver needs "+compiler)
	}
	library, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"CLEAVE_CUDA_DRIVER", "CLEAVE_NVRTC", "CLEAVE_CUBLAS"} {
		t.Setenv(name, library)
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "0,1")
}

// Toolkit returns the first file of NVIDIA's wheels in .tools/cuda that matches a pattern. Without
// one it skips the test, or fails it if CI=true.
func Toolkit(t testing.TB, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(inCheckout(".tools/cuda/nvidia/*/" + pattern))
	if len(found) == 0 {
		testhosts.Unavailable(t, "NVIDIA's "+pattern+" is missing: run scripts/install-cuda.sh .tools/cuda")
	}
	return found[0]
}

func inCheckout(path string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(self, "../../../..", path)
}

// compiler has to be GCC, whose instrumentation the driver's hooks follow.
const compiler = "g++"

// buildOnce keeps the driver in the user's cache, where the kernels that it compiles go too.
var buildOnce = sync.OnceValues(func() (library string, err error) {
	sources, api := inCheckout("internal/testkit/testcuda/testdata/driver"), inCheckout("internal/run/cuda/api.h")
	files, err := filepath.Glob(sources + "/*")
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	for _, file := range append(files, api) {
		text, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		digest.Write(text)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "cleave", fmt.Sprintf("test-driver-%.8x", digest.Sum(nil)))
	library = filepath.Join(dir, "driver.so")
	if _, err := os.Stat(library); err == nil {
		return library, nil
	}
	return library, build(dir, sources, filepath.Dir(api))
})

func build(dir, sources, include string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := os.CopyFS(partial, os.DirFS(sources)); err != nil {
		return err
	}
	command := exec.Command(compiler, "-std=c++20", "-O2", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-Wl,-Bsymbolic", "-I"+include,
		`-DCOMPILER="`+compiler+`"`, "driver.cc", "blocks.cc", "compiler.cc", "cublas.cc", "-o", "driver.so", "-ldl")
	command.Dir = partial
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build the CUDA test driver: %w\n%s", err, output)
	}
	if err := os.Rename(partial, dir); err != nil && !os.IsExist(err) { // another package's tests may have been first
		return err
	}
	return nil
}
