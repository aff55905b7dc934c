// Package testoneccl finds oneCCL for tests, whose executables are far from the checkout.
package testoneccl

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testhosts"
)

// Root returns $CCL_ROOT or the checkout's .tools/oneccl. Without oneCCL it skips the test, or
// fails it if CI=true.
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
	return root
}
