// Package textfile reads text as editors and operating systems save it.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns r as UTF-8 without a byte-order mark. A mark selects UTF-16.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Read returns the file as UTF-8. It refuses a Git LFS pointer and a file over limit bytes.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(NewReader(io.LimitReader(file, limit+1)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if size, _ := file.Seek(0, io.SeekCurrent); max(size, int64(len(data))) > limit {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", path, limit)
	}
	if err := RefuseLFSPointer(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// RefuseLFSPointer reports whether data is the stub that git leaves in place of a large file.
func RefuseLFSPointer(data []byte) error {
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return fmt.Errorf("a Git LFS pointer, not the file itself: run `git lfs pull`")
	}
	return nil
}
