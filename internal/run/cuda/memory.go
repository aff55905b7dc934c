package cuda

/*
#include "calls.h"
#include "arguments.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"time"
	"unsafe"

	"github.com/cleave/cleave/internal/run/backend"
)

// MemoryAdvice says what to do about a GPU that is too small.
const MemoryAdvice = "use a smaller --dtype, more GPUs with --ranks, or a GPU that nothing else is using"

// An address is one in the GPU's memory. Zero is none.
type address = C.ulonglong

// FreeMemory returns the bytes that no process has taken.
func (g *GPU) FreeMemory() (int64, error) {
	var free, total C.size_t
	g.check("cuMemGetInfo", C.cuMemGetInfo(g.calls, &free, &total))
	return int64(free), g.err
}

// allocate leaves the GPU in working order if it fails, so that an update can be refused.
func (g *GPU) allocate(bytes int) (at address, err error) {
	if g.err != nil || bytes == 0 {
		return 0, g.err
	}
	if status := C.cuMemAlloc(g.calls, &at, C.size_t(bytes)); status != 0 {
		return 0, g.explain(fmt.Sprintf("cuMemAlloc of %d bytes", bytes), status)
	}
	return at, nil
}

func (g *GPU) free(at address) {
	if at != 0 {
		g.wait()
		g.check("cuMemFree", C.cuMemFree(g.calls, at))
	}
}

// A mirror is memory on the GPU with a pinned copy on the host, if that is wanted.
type mirror struct {
	at   address
	size int
	host unsafe.Pointer
}

func (g *GPU) newMirror(bytes int, onHost bool) (m mirror, err error) {
	if m.at, err = g.allocate(bytes); err != nil || m.at == 0 {
		return m, err
	}
	if m.size = bytes; onHost {
		if status := C.cuMemAllocHost(g.calls, &m.host, C.size_t(bytes)); status != 0 {
			g.free(m.at)
			return mirror{}, fmt.Errorf("%v: pin %d bytes of the host's memory: %w", g.Card, bytes, g.failure("cuMemAllocHost", status))
		}
	}
	return m, nil
}

func (g *GPU) freeMirror(m mirror) {
	if g.free(m.at); m.host != nil {
		g.check("cuMemFreeHost", C.cuMemFreeHost(g.calls, m.host))
	}
}

// grow makes scratch memory large enough, and does not keep what it held.
func (g *GPU) grow(m *mirror, bytes int, onHost bool) bool {
	if bytes > m.size {
		var err error
		g.freeMirror(*m)
		*m, err = g.newMirror(max(bytes, m.size+m.size/2), onHost)
		g.fail(err)
	}
	return g.err == nil
}

func bytesOf[T any](list []T) []byte {
	var item T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), len(list)*int(unsafe.Sizeof(item)))
}

// send starts a copy to the GPU. The data has to stay as it is until the next wait.
func (g *GPU) send(to address, data []byte) {
	if g.err == nil && len(data) > 0 {
		g.check("cuMemcpyHtoDAsync", C.cuMemcpyHtoDAsync(g.calls, to, unsafe.Pointer(&data[0]), C.size_t(len(data)), g.stream))
	}
}

// upload returns a lasting copy of data.
func (g *GPU) upload(data []byte) (address, error) {
	at, err := g.allocate(len(data))
	if err == nil {
		g.send(at, data)
		g.wait()
	}
	return at, cmp.Or(err, g.err)
}

func (d *device) Allocate(floats int, shared bool) (*backend.Block, error) {
	m, err := d.newMirror(4*floats, shared)
	if err != nil {
		return nil, err
	}
	block := &backend.Block{Address: uint64(m.at), Free: func() { d.freeMirror(m) }}
	if m.host != nil {
		block.Host = unsafe.Slice((*float32)(m.host), floats)
	}
	return block, nil
}

func addressOf(x backend.Rows) address {
	if x.Block == nil {
		return 0
	}
	return address(x.Block.Address) + 4*address(x.Offset)
}

func rowsOf(x backend.Rows) C.rows { return C.rows{data: addressOf(x), stride: C.int(x.Stride)} }

func (d *device) Send(x backend.Rows) {
	if !x.Empty() {
		d.send(addressOf(x), bytesOf(x.OnHost().Data[:x.Extent()]))
	}
}

func (d *device) Fetch(x backend.Rows) error {
	if d.err == nil && !x.Empty() {
		to := x.OnHost().Data[:x.Extent()]
		d.check("cuMemcpyDtoHAsync", C.cuMemcpyDtoHAsync(d.calls, unsafe.Pointer(&to[0]), addressOf(x), C.size_t(4*len(to)), d.stream))
	}
	d.wait()
	return d.err
}

// Bandwidth returns the bytes a second that kernels can read, over about the given time.
func (g *GPU) Bandwidth(duration time.Duration) (float64, error) {
	// Far more than the caches hold, and blocks enough to fill any card.
	const mostBytes, blocks, pieceBytes = 1 << 30, 2048, 16
	free, err := g.FreeMemory()
	if err != nil {
		return 0, err
	}
	bytes := int(min(mostBytes, free/2))
	data, err := g.allocate(bytes)
	if err != nil {
		return 0, err
	}
	defer g.free(data)
	arguments := C.read_arguments{data: data, result: data, pieces: C.longlong(bytes / pieceBytes)}
	read := func() {
		launch(g, kernel{name: "read_memory"}, grid{blocks, 1, 1, C.THREADS}, &arguments)
		g.wait()
	}
	read() // the first launch also loads the kernel
	start, rounds := time.Now(), 0
	for ; rounds == 0 || g.err == nil && time.Since(start) < duration; rounds++ {
		read()
	}
	return float64(rounds*bytes) / time.Since(start).Seconds(), g.err
}
