package cpukernels

// #include "ops.h"
import "C"

import "unsafe"

// A Probe gives a pool's threads work that is bound by one limit of the machine. The caller times it.
type Probe struct {
	pool  *Pool
	arena *Arena
	data  []byte
}

// NewProbe takes and fills about the given number of bytes, which should be far more than the caches hold.
func (p *Pool) NewProbe(bytes int64) (*Probe, error) {
	size := roundUp(int(bytes), hugePage)
	arena, err := NewArena(int64(size))
	if err != nil {
		return nil, err
	}
	probe := &Probe{p, arena, arena.Bytes(size)}
	C.ck_read(p.threads, p.kernels, unsafe.Pointer(&probe.data[0]), C.size_t(size), 1)
	return probe, nil
}

// Read reads the probe's memory once and returns its size.
func (b *Probe) Read() (bytes int64) {
	C.ck_read(b.pool.threads, b.pool.kernels, unsafe.Pointer(&b.data[0]), C.size_t(len(b.data)), 0)
	return int64(len(b.data))
}

// Compute spends some tens of milliseconds on the instruction that multiplies weights of the given
// format, in registers alone. It returns the number of multiplications and additions done.
func (b *Probe) Compute(format Format) (operations float64) {
	const rounds = 400_000
	return float64(C.ck_peak(b.pool.threads, b.pool.kernels, b.pool.kernels.tiles[format].input, rounds, C.int(b.pool.threadCount)))
}

// Close returns the probe's memory.
func (b *Probe) Close() error { return b.arena.Close() }
