package textfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mon fichier é.txt")
	if err := os.WriteFile(path, []byte(content), 0o444); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEveryEncodingReadsAsUTF8(t *testing.T) {
	const text = "é😀\r\n"
	for saved, want := range map[string]string{
		text:                  text,
		"\xef\xbb\xbf" + text: text,
		"\xff\xfe\xe9\x00\x3d\xd8\x00\xde\r\x00\n\x00": text,
		"\xfe\xff\x00\xe9\xd8\x3d\xde\x00\x00\r\x00\n": text,
		"":             "",
		"a":            "a",
		"\xef\xbb\xbf": "",
		"\xff\xfe":     "",
		"a\ufeffb":     "a\ufeffb",
		"caf\xe9":      "caf\xe9",
	} {
		if got, err := Read(fileWith(t, saved), 100); err != nil || string(got) != want {
			t.Errorf("Read(%q) = %q, %v, want %q", saved, got, err, want)
		}
		trickle := iotest.OneByteReader(strings.NewReader(saved))
		if got, err := io.ReadAll(NewReader(trickle)); err != nil || string(got) != want {
			t.Errorf("NewReader(%q) gives %q, %v, want %q", saved, got, err, want)
		}
	}
}

func TestReadHoldsTheLimit(t *testing.T) {
	if _, err := Read(fileWith(t, "123456"), 6); err != nil {
		t.Error(err)
	}
	// The last two shrink when decoded, and must not pass as their first part.
	for _, content := range []string{"1234567", "\xef\xbb\xbf123456", "\xff\xfe1\x002\x003\x004\x00"} {
		path := fileWith(t, content)
		if got, err := Read(path, 6); err == nil || !strings.Contains(err.Error(), path+": larger than the limit") {
			t.Errorf("Read(%q) = %q, %v", content, got, err)
		}
	}
}

func TestReadNamesTheFileAndTheCause(t *testing.T) {
	pointer := fileWith(t, "version https://git-lfs.github.com/spec/v1\n")
	link := pointer + ".link"
	if err := os.Symlink("../blobs/gone", link); err != nil {
		t.Fatal(err)
	}
	for path, cause := range map[string]string{pointer: "git lfs pull", filepath.Dir(pointer): "is a directory", link: "../blobs/gone"} {
		if _, err := Read(path, 100); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s and %q", err, path, cause)
		}
	}
	if _, err := Read(pointer+".absent", 100); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

// FuzzRead checks that a whole file and a stream that trickles in give the same text.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"\xef\xbb\xbfa\xe9", "\xff\xfe\x3d\xd8a", "\xfe\xff\x00", "\xef\xbb"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, saved string) {
		whole, err := Read(fileWith(t, saved), int64(len(saved)))
		if RefuseLFSPointer([]byte(saved)) != nil {
			return
		}
		streamed, streamErr := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(saved))))
		if err != nil || streamErr != nil || string(whole) != string(streamed) {
			t.Errorf("%q reads as %q, %v, and streams as %q, %v", saved, whole, err, streamed, streamErr)
		}
	})
}
