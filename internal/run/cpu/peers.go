package cpu

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

// peers is the memory that a host's ranks share.
type peers struct {
	// shared is nil unless the ranks have joined. Its end has the logits.
	shared []byte
	logits []float32
	rank   int
}

// Join lets the threads of ranks on one host run their sums and deliver their logits, which the host
// otherwise does on one thread. share makes a file of zeros on one rank, and gives it to all. The listings
// are those of the device and its twin.
func (d *Device) Join(share func(bytes int) (*os.File, error), rank, ranks int, limits code.Limits, listings ...*code.Listing) error {
	widest, logits := 0, 0
	for _, listing := range listings {
		for _, instruction := range slices.Concat(listing.Body, listing.Tail) {
			if sum, ok := instruction.(code.AllReduce); ok {
				widest = max(widest, sum.X.Width)
			}
		}
		logits = max(logits, listing.Buffers[listing.Logits.Buffer-1].Floats(limits))
	}
	sums := cpukernels.PeerBytes(ranks, widest*limits.Tokens)
	file, err := share(sums + 4*logits)
	if err != nil {
		return err
	}
	defer file.Close()
	d.leave()
	if d.shared, err = unix.Mmap(int(file.Fd()), 0, sums+4*logits, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("map shared memory: %w", err)
	}
	d.pool.Join(d.shared, rank, ranks, widest*limits.Tokens)
	d.rank, d.logits = rank, unsafe.Slice((*float32)(unsafe.Pointer(&d.shared[sums])), logits)
	return nil
}

func (d *Device) leave() {
	if d.shared != nil {
		_ = unix.Munmap(d.shared) // a failure costs only addresses
		d.shared, d.logits = nil, nil
	}
}

// deliver puts the logits' buffer into the shared memory, where each rank writes its own columns.
func (d *Device) deliver(r *cpukernels.Routine, gather code.AllGather, m *backend.Memory) {
	m.Blocks[gather.Y.Buffer-1].Host = d.logits
	first := 0
	for _, width := range gather.Widths[:d.rank] {
		first += width
	}
	r.Add(operand(m, gather.Y.Columns(first, gather.X.Width)), cpukernels.Rows{}, operand(m, gather.X), 1)
	r.MeetRanks()
}
