package checkpoint

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func pickledString(s string) string {
	return string(binary.LittleEndian.AppendUint32([]byte("X"), uint32(len(s)))) + s
}

func pickledInts(ints ...int) string {
	var out []byte
	for _, n := range ints {
		out = binary.LittleEndian.AppendUint64(append(out, 0x8a, 8), uint64(n))
	}
	return string(out)
}

// pickledView is a state dict with one tensor, "w", on the float storage "0".
func pickledView(count, offset int, shape, strides []int) string {
	return "\x80\x02}" + pickledString("w") + "ctorch._utils\n_rebuild_tensor_v2\n((" +
		pickledString("storage") + "ctorch\nFloatStorage\n" + pickledString("0") + pickledString("cpu") + pickledInts(count) + "tQ" +
		pickledInts(offset) + "(" + pickledInts(shape...) + "t(" + pickledInts(strides...) + "t\x89}tRs."
}

// zipped wraps a pickle in an archive whose storage "0" has 16 bytes. Further records come as name and content.
func zipped(t *testing.T, method uint16, pickled string, more ...string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	records := append([]string{"data.pkl", pickled, "data/0", "0123456789abcdef"}, more...)
	for i := 0; i < len(records); i += 2 {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: "archive/" + records[i], Method: method})
		check(t, err)
		_, err = io.WriteString(w, records[i+1])
		check(t, err)
	}
	check(t, archive.Close())
	return out.Bytes()
}

func wantTorchRefusal(t *testing.T, data []byte, cause string) {
	t.Helper()
	wantRefusal(t, folderWith(t, map[string][]byte{torchName: data}), torchName, cause)
}

var validPickle = pickledView(4, 0, []int{2, 2}, []int{2, 1})

// brokenPickles maps small pickles to the cause of their refusal.
var brokenPickles = map[string]string{
	"cos\ngetcwd\n)R.": `names "os.getcwd"`,
	"\x80\x04" + pickledString("os") + pickledString("getcwd") + "\x93)R.":  `names "os.getcwd"`,
	"\x80\x02ccopy_reg\n_reconstructor\n.":                                  `names "copy_reg._reconstructor"`,
	"\x80\x02(ios\ngetcwd\n.":                                               "opcode 0x69",
	"\x80\x02\xff.":                                                         "opcode 0xff",
	"\x80\x02X\xff\xff\xff\x7f.":                                            "runs past its end",
	"\x80\x04\x95\xff\xff\xff\xff\xff\x00\x00\x00.":                         "runs past its end",
	"\x80\x02}(Nu.":                                                         "malformed pickle",
	"\x80\x02\x8a\x00.":                                                     "malformed pickle",
	"\x80\x02NQ.":                                                           "malformed storage record",
	"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n)R.":                        "malformed tensor record",
	"\x80\x02]q\x00h\x00a)R.":                                               "Callable",
	"\x80\x02].":                                                            "not a state dict",
	pickledView(4, 1, []int{2, 2}, []int{2, 1}):                             "outside its storage",
	pickledView(4, -1, []int{2}, []int{1}):                                  "outside its storage",
	pickledView(4, 4, nil, nil):                                             "outside its storage",
	pickledView(4, 3, []int{2}, []int{-1}):                                  "outside its storage",
	pickledView(4, 0, []int{5}, []int{1 << 62}):                             "outside its storage",
	pickledView(4, 0, []int{1 << 40, 1 << 40}, []int{0, 0}):                 "impossible shape",
	pickledView(4, 0, []int{2, 2}, []int{1}):                                "malformed tensor record",
	pickledView(5, 0, []int{2}, []int{1}):                                   "the pickle says 20",
	pickledView(1<<62+4, 0, []int{2}, []int{1}):                             "impossible shape",
	strings.Replace(validPickle, pickledString("0"), pickledString("1"), 1): `no record "data/1"`,
}

func TestOpenRefusesABrokenPickle(t *testing.T) {
	mustOpen(t, folderWith(t, map[string][]byte{torchName: zipped(t, zip.Store, validPickle)}))
	for pickled, cause := range brokenPickles {
		wantTorchRefusal(t, zipped(t, zip.Store, pickled), cause)
	}
}

func TestACostlyPickleIsRefusedBeforeItIsDecoded(t *testing.T) {
	for cause, pickled := range map[string]string{
		"nests deeper":       strings.Repeat("(", 1000),
		"operations":         strings.Repeat("}", maxPickleOps+1),
		"repeats its":        "(" + pickledString(strings.Repeat("x", 1<<20)) + "q\x00" + strings.Repeat("h\x00", 1000) + "t)R",
		"repeats its values": "}q\x00" + strings.Repeat("h\x00b", 1000),
		"runs past its end":  "X\x00\x00\x00\x40",
	} {
		data := []byte(pickled + ".")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := parseStateDict(data)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), cause) || allocated > 1<<20 {
			t.Errorf("got %v and allocated %d bytes, want %q", err, allocated, cause)
		}
	}
}

func TestOpenRefusesOtherTorchFiles(t *testing.T) {
	wantTorchRefusal(t, fixture(t, "refused", "module.bin"), `names "torch.nn.modules.linear.Linear"`)
	wantTorchRefusal(t, fixture(t, "refused", "nested.bin"), "not a state dict")
	wantTorchRefusal(t, fixture(t, "refused", "conjugate.bin"), "conjugate view")
	wantTorchRefusal(t, zipped(t, zip.Deflate, validPickle), "compressed")
	wantTorchRefusal(t, zipped(t, zip.Store, validPickle, "byteorder", "big"), `byte order "big"`)
	wantTorchRefusal(t, []byte("\x80\x02}."), "torch.save did not write")
}

// sparseWriter leaves a hole in the file for each write of its padding.
type sparseWriter struct {
	file    *os.File
	padding []byte
}

func (w sparseWriter) Write(p []byte) (int, error) {
	if len(p) > len(w.padding)/2 {
		_, err := w.file.Seek(int64(len(p)), io.SeekCurrent)
		return len(p), err
	}
	return w.file.Write(p)
}

func TestOpenReadsRecordsBeyondFourGigabytes(t *testing.T) {
	const gap = 5 << 30
	source, err := zip.OpenReader(filepath.Join("testdata", "zip", torchName))
	check(t, err)
	defer source.Close()
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, torchName))
	check(t, err)
	defer file.Close()

	padding := make([]byte, 1<<20)
	archive := zip.NewWriter(sparseWriter{file, padding})
	w, err := archive.CreateRaw(&zip.FileHeader{Name: "archive/padding", CompressedSize64: gap, UncompressedSize64: gap})
	check(t, err)
	for range gap / len(padding) {
		_, err := w.Write(padding)
		check(t, err)
	}
	for _, record := range source.File {
		check(t, archive.Copy(record))
	}
	check(t, archive.Close())
	wantContent(t, mustOpen(t, dir), "zip")
}

func FuzzTorchContainer(f *testing.F) {
	f.Add(fixture(f, "zip-sharded", "pytorch_model-00002-of-00002.bin"))
	f.Add(fixture(f, "legacy-sharded", "pytorch_model-00001-of-00002.bin"))
	f.Fuzz(func(t *testing.T, data []byte) {
		tensors, err := parseTorch(data)
		wantSound(t, tensors, err)
	})
}

func FuzzPickle(f *testing.F) {
	f.Add(validPickle)
	for pickled := range brokenPickles {
		f.Add(pickled)
	}
	f.Fuzz(func(t *testing.T, pickled string) {
		tensors, err := parseTorch(zipped(t, zip.Store, pickled))
		wantSound(t, tensors, err)
	})
}
