package cpukernels

import "unsafe"

// StartSet starts a pool on a set made of the given fills, and runs that set's self-check.
func StartSet(name string, threads int, fills ...func(unsafe.Pointer)) (*Pool, error) {
	set := newSet(name, true, fills...)
	if err := set.check(); err != nil {
		return nil, err
	}
	return start(set, Options{Threads: threads})
}

// Is12Bit reports whether the matrix is packed in 12 bits.
func (m *Matrix) Is12Bit() bool { return Format(m.c.format) == bf12 }

// WithBrokenSet runs f while the best set is one whose fp16 products read the weights as fp32.
func WithBrokenSet(f func()) {
	broken := newSet("broken", true)
	*broken.table = *portable.table
	broken.table.tiles[F16] = broken.table.tiles[F32]
	before := sets
	sets = append([]*kernelSet{broken}, sets...)
	defer func() { sets = before }()
	f()
}

var FloatSource = floatSource
