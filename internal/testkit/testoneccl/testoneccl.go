// Package testoneccl finds oneCCL for tests, whose executables are far from the checkout.
package testoneccl

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testhosts"
)

// Root returns $CCL_ROOT or the checkout's .tools/oneccl. Without oneCCL, or without the libfabric
// that it loads, it skips the test, or fails it if CI=true.
func Root(t testing.TB) string {
	t.Helper()
	root := os.Getenv("CCL_ROOT")
	if root == "" {
		_, self, _, _ := runtime.Caller(0)
		root = filepath.Join(self, "../../../../.tools/oneccl")
	}
	if _, err := os.Stat(filepath.Join(root, "lib/libccl.so.2")); err != nil {
		testhosts.Unavailable(t, "oneCCL is missing: run scripts/install-oneccl.sh .tools/oneccl")
	}
	if !hasFabric(root) {
		testhosts.Unavailable(t, "oneCCL needs libfabric: install libfabric1")
	}
	return root
}

// hasFabric asks the system's loader and not package ccl, so that a bug there cannot skip its tests.
func hasFabric(root string) bool {
	probe := exec.Command("true")
	probe.Env = append(os.Environ(),
		"LD_PRELOAD="+cmp.Or(os.Getenv("CCL_OFI_LIBRARY_PATH"), "libfabric.so.1"),
		"LD_LIBRARY_PATH="+filepath.Join(root, "lib")+":"+os.Getenv("LD_LIBRARY_PATH"))
	complaint, err := probe.CombinedOutput()
	return err == nil && len(complaint) == 0
}
