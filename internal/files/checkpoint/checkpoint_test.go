package checkpoint

import (
	"bytes"
	"encoding/hex"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleave/cleave/internal/files/jsonfile"
)

const (
	safetensorsName = "model.safetensors"
	torchName       = "pytorch_model.bin"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fixture(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", filepath.Join(path...)))
	check(t, err)
	return data
}

func folderWith(t *testing.T, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	return dir
}

func mustOpen(t *testing.T, dir string) *Checkpoint {
	t.Helper()
	c, err := Open(dir)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

// wantRefusal checks that Open fails with one short line that names the file and the cause.
func wantRefusal(t *testing.T, dir, file, cause string) {
	t.Helper()
	_, err := Open(dir)
	if err == nil {
		t.Fatalf("no error, want %q", cause)
	}
	rest, named := strings.CutPrefix(err.Error(), filepath.Join(dir, file)+": ")
	if !named || !strings.Contains(rest, cause) || strings.Contains(rest, "\n") || len(rest) > 400 {
		t.Fatalf("got %q, want one line about %s with %q", err, file, cause)
	}
}

// elements gathers a tensor's bytes in row-major order.
func elements(t Tensor) []byte {
	if slices.Contains(t.Shape, 0) {
		return nil
	}
	if len(t.Shape) == 0 {
		return t.Data[:t.DType.Size()]
	}
	var out []byte
	for i := range t.Shape[0] {
		row := Tensor{DType: t.DType, Shape: t.Shape[1:], Strides: t.Strides[1:], Data: t.Data[i*t.Strides[0]*t.DType.Size():]}
		out = append(out, elements(row)...)
	}
	return out
}

// wantSpan checks the promise that Data runs exactly from the first element to the last.
func wantSpan(t *testing.T, tensor Tensor) {
	t.Helper()
	count := 1
	for i, n := range tensor.Shape {
		if n < 0 || (n > 1 && len(tensor.Data) > 0 && (tensor.Strides[i] < 0 || tensor.Strides[i] > len(tensor.Data))) {
			t.Fatalf("%s: shape %v, strides %v over %d bytes", tensor.Name, tensor.Shape, tensor.Strides, len(tensor.Data))
		}
		count += (n - 1) * tensor.Strides[i]
	}
	if slices.Contains(tensor.Shape, 0) {
		count = 0
	}
	if want := count * tensor.DType.Size(); len(tensor.Data) != want {
		t.Fatalf("%s: %d bytes, want %d", tensor.Name, len(tensor.Data), want)
	}
}

// wantContent compares a checkpoint with what Python read from the named fixture.
func wantContent(t *testing.T, c *Checkpoint, name string) {
	t.Helper()
	var expected map[string]struct {
		DType, Hex string
		Shape      []int
	}
	check(t, jsonfile.Unmarshal(fixture(t, name, "expected.json"), &expected))
	if want := slices.Sorted(maps.Keys(expected)); !slices.Equal(c.Names(), want) {
		t.Fatalf("names %q, want %q", c.Names(), want)
	}
	for name, want := range expected {
		got, _ := c.Tensor(name)
		wantSpan(t, got)
		content := hex.EncodeToString(elements(got))
		if got.Name != name || got.DType.String() != want.DType || !slices.Equal(got.Shape, want.Shape) || content != want.Hex {
			t.Errorf("%s: got %v %v %s, want %v", name, got.DType, got.Shape, content, want)
		}
	}
}

func TestOpenReadsWhatPythonReads(t *testing.T) {
	for _, name := range []string{"safetensors", "safetensors-sharded", "zip", "zip-protocol4", "zip-sharded", "legacy", "legacy-sharded"} {
		t.Run(name, func(t *testing.T) {
			c := mustOpen(t, filepath.Join("testdata", name))
			wantContent(t, c, name)
			if _, ok := c.Tensor("absent"); ok {
				t.Error("found a tensor that is not there")
			}
		})
	}
}

func TestOpenFollowsLinksInAReadOnlyFolder(t *testing.T) {
	source, err := filepath.Abs("testdata/safetensors-sharded")
	check(t, err)
	entries, err := os.ReadDir(source)
	check(t, err)
	dir := filepath.Join(t.TempDir(), "mon modèle")
	check(t, os.Mkdir(dir, 0o755))
	for _, entry := range entries {
		check(t, os.Symlink(filepath.Join(source, entry.Name()), filepath.Join(dir, entry.Name())))
	}
	check(t, os.Chmod(dir, 0o555))
	t.Cleanup(func() { check(t, os.Chmod(dir, 0o755)) })
	c := mustOpen(t, dir)
	wantContent(t, c, "safetensors-sharded")
	if got, _ := c.Tensor("c"); got.File != filepath.Join(dir, "model-00002-of-00002.safetensors") {
		t.Errorf("File is %s", got.File)
	}
}

func TestReleaseDropsResidentPages(t *testing.T) {
	content := bytes.Repeat([]byte{7}, 1<<20)
	dir := folderWith(t, map[string][]byte{safetensorsName: encode(t, Tensor{Name: "w", DType: U8, Shape: []int{len(content)}, Data: content})})
	c := mustOpen(t, dir)
	w, _ := c.Tensor("w")
	rss := regexp.MustCompile(`(?s)` + regexp.QuoteMeta(w.File) + `\n.*?\nRss: +(\d+) kB`)
	residentKB := func() string {
		smaps, err := os.ReadFile("/proc/self/smaps")
		check(t, err)
		return string(rss.FindSubmatch(smaps)[1])
	}
	for range 2 {
		if !bytes.Equal(w.Data, content) || residentKB() == "0" {
			t.Fatal("the data is wrong, or reading it mapped nothing")
		}
		if c.Release(); residentKB() != "0" {
			t.Fatalf("%s kB resident after Release", residentKB())
		}
	}
}

func TestOpenRefusesWhatIsNotACheckpoint(t *testing.T) {
	wantRefusal(t, t.TempDir(), "", "no weights")
	for _, name := range []string{safetensorsName, torchName, safetensorsName + indexSuffix} {
		pointer := []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
		wantRefusal(t, folderWith(t, map[string][]byte{name: pointer}), name, "Git LFS pointer")

		dir := t.TempDir()
		check(t, unix.Mkfifo(filepath.Join(dir, name), 0o644))
		wantRefusal(t, dir, name, "not a regular file")

		dir = t.TempDir()
		check(t, os.Symlink("gone", filepath.Join(dir, name)))
		wantRefusal(t, dir, name, `a link to "gone"`)
	}
	page := []byte("<!DOCTYPE html>\n<html>")
	wantRefusal(t, folderWith(t, map[string][]byte{safetensorsName: page}), safetensorsName, "not a safetensors file")
	wantRefusal(t, folderWith(t, map[string][]byte{torchName: page}), torchName, "not a PyTorch checkpoint")
	wantRefusal(t, folderWith(t, map[string][]byte{torchName: nil}), torchName, "empty")
}

func TestEveryCutIsRefused(t *testing.T) {
	for folder, name := range map[string]string{"safetensors": safetensorsName, "zip": torchName, "legacy": torchName} {
		data := fixture(t, folder, name)
		for size := len(zipMagic); size < len(data); size++ {
			if _, err := parse(name, data[:size:size]); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("%s cut to %d bytes: %v", folder, size, err)
			}
		}
	}
}
