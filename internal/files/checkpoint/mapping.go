package checkpoint

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleave/cleave/internal/files/textfile"
)

// mapFile maps a whole file read-only. Its errors name the file.
func mapFile(path string) ([]byte, error) {
	size, err := regularFileSize(path)
	if err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, fmt.Errorf("%s: the file is empty", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot map the file: %w", path, err)
	}
	return data, nil
}

// regularFileSize comes before opening a file, since opening a named pipe would block.
func regularFileSize(path string) (int64, error) {
	info, err := textfile.Stat(path)
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() {
		return 0, fmt.Errorf("%s: not a regular file", path)
	}
	return info.Size(), nil
}
