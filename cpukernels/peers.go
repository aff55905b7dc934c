package cpukernels

// #include "ops.h"
import "C"

import "unsafe"

// PeerBytes is the memory that a host's ranks have to share, for sums of up to so many floats. Only what
// sums use becomes resident.
func PeerBytes(ranks, floats int) int {
	return int(C.ck_peers_header_bytes(C.int(ranks))) + ranks*2*4*slotFloats(floats)
}

func slotFloats(floats int) int { return roundUp(floats, 1024) }

// Join makes the pool that of one of some ranks, which all give it the same PeerBytes of zeroed memory.
// The memory has to be mapped, and to stay so for as long as routines run.
func (p *Pool) Join(shared []byte, rank, ranks, floats int) {
	require(len(shared) >= PeerBytes(ranks, floats) && rank >= 0 && rank < ranks, "the shared memory does not fit the ranks")
	C.ck_pool_join(p.threads, unsafe.Pointer(&shared[0]), C.int(rank), C.int(ranks), C.size_t(slotFloats(floats)))
	p.ranks, p.sumFloats = ranks, floats
}

// AllReduce replaces x by its sum over the joined ranks, added in their order. Each thread takes a slice.
// All ranks' routines have to be lone, or none.
func (r *Routine) AllReduce(x Rows) {
	require(r.pool.ranks > 1 && x.Count == 0, "the pool has no peers, or the rows are sorted")
	r.capacity = min(r.capacity, r.pool.sumFloats/x.Width)
	// Reading so many ranks' single rows takes a thread less time than meeting the others again would.
	const mostRanksForEach = 4
	// Past two ranks, it is worth another meeting that each reads its share of the others' rows and not all.
	kernels := []unsafe.Pointer{C.ck_post_piece, C.ck_sum_piece}
	if r.pool.ranks > 2 && !r.lone {
		kernels = []unsafe.Pointer{C.ck_post_piece, C.ck_post_sum_piece, C.ck_collect_piece}
	}
	for i, kernel := range kernels {
		if i > 0 {
			r.fence = C.CK_RANKS
		}
		work := &C.ck_by_slices
		if i > 0 && r.lone && r.pool.ranks <= mostRanksForEach {
			work = r.forWholeRows(x)
		}
		p := r.onRows(work, kernel, 0, x.Width)
		add(p, C.ck_sum_job{k: r.pool.kernels, x: p.writes(x), width: C.int(x.Width)})
	}
}

// MeetRanks waits until all threads of all joined ranks have come so far.
func (r *Routine) MeetRanks() {
	require(r.pool.ranks > 1, "the pool has no peers")
	r.fence = C.CK_RANKS
	add(r.onRows(&C.ck_by_slices, nil, 0, 0), C.int(0))
}
