package cpukernels

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	hugePage  = 2 << 20
	cacheLine = 64
)

// An Arena is zeroed memory off the Go heap, on huge pages where the system grants them. Only the
// part that has been touched is resident, and it lies on the NUMA node of the thread that touched it.
type Arena struct {
	mapping []byte
	used    int
}

// NewArena reserves addresses for size bytes.
func NewArena(size int64) (*Arena, error) {
	mapping, err := unix.Mmap(-1, 0, int(size)+2*hugePage, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d bytes of memory: %w", size, err)
	}
	if size >= hugePage {
		_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // small pages are only slower
	}
	start := int(-uintptr(unsafe.Pointer(&mapping[0])) % hugePage)
	return &Arena{mapping: mapping, used: start}, nil
}

// Bytes takes n bytes, aligned to a cache line. It panics if the arena is full.
func (a *Arena) Bytes(n int) []byte {
	start := a.used
	require(n <= len(a.mapping)-start-cacheLine, "the arena is full")
	a.used += roundUp(n, cacheLine)
	return a.mapping[start : start+n : a.used+1]
}

// Floats takes n floats.
func (a *Arena) Floats(n int) []float32 { return unsafe.Slice((*float32)(a.take(4*n)), n) }

func (a *Arena) take(n int) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(a.Bytes(n))) }

// Close returns the memory. Whatever was taken from the arena must not be used again.
func (a *Arena) Close() error {
	mapping := a.mapping
	if mapping == nil {
		return nil
	}
	a.mapping = nil
	return unix.Munmap(mapping)
}
