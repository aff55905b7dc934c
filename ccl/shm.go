package ccl

/*
#cgo CFLAGS: -O3 -std=c11 -Wall -Wextra
#include "shm.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// NewSegment makes the shared memory for a group of ranks on one host. It has no name in any file
// system, so it needs no room in /dev/shm and vanishes with the last process that holds it.
func NewSegment(size int) (*os.File, error) {
	if size < 1 {
		return nil, fmt.Errorf("a group of %d ranks", size)
	}
	fd, err := unix.MemfdCreate("cleave-ranks", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create shared memory: %w", err)
	}
	segment := os.NewFile(uintptr(fd), "shared memory")
	if err := segment.Truncate(int64(C.shm_segment_bytes(C.int(size)))); err != nil {
		segment.Close()
		return nil, err
	}
	return segment, nil
}

// JoinSegment returns one rank's end of a segment made by NewSegment(size). The caller may close
// the file afterwards. A waiting rank polls for spin and then sleeps; use 0 where ranks share cores.
func JoinSegment(segment *os.File, rank, size int, spin time.Duration) (*Comm, error) {
	info, err := segment.Stat()
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", rank, err)
	}
	if rank < 0 || rank >= size || info.Size() != int64(C.shm_segment_bytes(C.int(size))) {
		return nil, fmt.Errorf("rank %d of %d: the shared memory belongs to another group", rank, size)
	}
	mapping, err := unix.Mmap(int(segment.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("rank %d: map shared memory: %w", rank, err)
	}
	end := &C.shm_end{segment: unsafe.Pointer(&mapping[0]), rank: C.int(rank), size: C.int(size), spin_ns: C.long(spin)}
	return &Comm{rank: rank, size: size, transport: &shm{end: end, mapping: mapping}}, nil
}

type shm struct {
	end *C.shm_end
	// mu keeps the mapping in place for abort and err, which any goroutine may call.
	mu      sync.Mutex
	mapping []byte
	// cause is the group's failure once known here. It keeps the type of an error raised here.
	cause error
}

func (s *shm) result(code C.int) error {
	if code != 0 {
		return s.err()
	}
	return nil
}

func floats(x []float32) *C.float { return (*C.float)(unsafe.Pointer(unsafe.SliceData(x))) }

func (s *shm) allReduce(x []float32) error {
	if s.mapping == nil {
		return s.err()
	}
	return s.result(C.shm_all_reduce(s.end, floats(x), C.size_t(len(x))))
}

func (s *shm) allGather(g Gather) error {
	if s.mapping == nil {
		return s.err()
	}
	widths := (*C.int64_t)(unsafe.Pointer(&g.Widths[0]))
	return s.result(C.shm_all_gather(s.end, floats(g.To), floats(g.From), C.size_t(g.Rows), C.size_t(g.Stride), widths))
}

func (s *shm) broadcast(data []byte, root int) error {
	if s.mapping == nil {
		return s.err()
	}
	return s.result(C.shm_broadcast(s.end, (*C.char)(unsafe.Pointer(&data[0])), C.size_t(len(data)), C.int(root)))
}

func (s *shm) abort(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.knownCause() != nil {
		return
	}
	text := []byte(cause.Error() + "\x00")
	C.shm_abort(s.end.segment, (*C.char)(unsafe.Pointer(&text[0])), C.size_t(len(text)))
	if s.knownCause().Error() == cause.Error()[:min(len(text), C.SHM_CAUSE_BYTES)-1] {
		s.cause = cause
	}
}

func (s *shm) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.knownCause()
}

func (s *shm) knownCause() error {
	if s.cause != nil {
		return s.cause
	}
	if text := C.shm_cause(s.end.segment); text != nil {
		if s.cause = errors.New(C.GoString(text)); s.cause.Error() == ErrClosed.Error() {
			s.cause = ErrClosed
		}
	}
	return s.cause
}

func (s *shm) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	mapping := s.mapping
	if mapping == nil {
		return nil
	}
	s.mapping = nil
	return unix.Munmap(mapping)
}
