package cpukernels

// #include "ops.h"
import "C"

import (
	"slices"
	"unsafe"
)

// A schedule is phases, with a meeting of the threads before those that need one.
type schedule struct {
	lone   bool
	phases []C.ck_phase
	// pending has the accesses since the last meeting, and deals counts the phases since then that had shares.
	pending []access
	deals   C.int
	// fence is the meeting that the next phase needs whatever it touches.
	fence C.int
	// copied is the memory that has a copy of its value for each thread.
	copied []region
}

// A region is the addresses of some rows, from the first to the end of their room.
type region struct{ from, to uintptr }

func regionOf(rows Rows) region {
	from := uintptr(unsafe.Pointer(unsafe.SliceData(rows.Data)))
	return region{from, from + 4*uintptr(len(rows.Data))}
}

func (r region) overlaps(other region) bool { return r.from < other.to && other.from < r.to }

// A reach says which threads touch what of a region.
type reach struct {
	// own is each thread in its own copy.
	own bool
	// slices, if set, is each thread in its own slice of rows of this shape. The zero reach is any thread anywhere.
	slices struct {
		from                 uintptr
		count, width, stride int
	}
}

type access struct {
	region
	reach
	writes bool
}

// conflicts reports whether two threads could touch the same number, at least one to write it.
func (a access) conflicts(b access) bool {
	return (a.writes || b.writes) && a.overlaps(b.region) && (a.reach != b.reach || a.reach == reach{})
}

// A phase is one that is being put together.
type phase struct {
	*Routine
	c        C.ck_phase
	accesses []access
	// count is that of the rows that it works on.
	count int
}

func (r *Routine) begin(work *C.ck_work) *phase {
	return &phase{Routine: r, c: C.ck_phase{work: work, tag: C.int(r.Tag)}}
}

// onRows begins a phase that runs a kernel on rows of some shape.
func (r *Routine) onRows(work *C.ck_work, kernel unsafe.Pointer, count, width int) *phase {
	p := r.begin(work)
	p.count = count
	p.c.piece, p.c.per_token, p.c.width = (*C.ck_piece_fn)(kernel), C.int(max(count, 1)), C.int(width)
	return p
}

// forWholeRows is the way to compute y from some operands row by row.
func (r *Routine) forWholeRows(y Rows, operands ...Rows) *C.ck_work {
	inPlace := slices.ContainsFunc(operands, func(x Rows) bool { return regionOf(x).overlaps(regionOf(y)) })
	if r.lone && !inPlace && y.room() >= r.pool.Threads() {
		return &C.ck_by_each
	}
	return &C.ck_by_rows
}

// forPieces is the way to compute y number by number. Each thread on its own would take longer over a
// vocabulary than a meeting does.
func (r *Routine) forPieces(y Rows, operands ...Rows) *C.ck_work {
	if r.lone && y.Width*max(y.Count, 1) > 1<<15 {
		return &C.ck_by_slices
	}
	return r.forWholeRows(y, operands...)
}

// room is the number of tokens that rows in a routine can hold.
func (r Rows) room() int {
	if r.Width == 0 {
		return 1 << 40
	}
	if r.Stride < r.Width || len(r.Data) < r.Width {
		return 0
	}
	return ((len(r.Data)-r.Width)/r.Stride + 1) / max(r.Count, 1)
}

// writes has to come before reads, so that a result in place is read as it will be written.
func (p *phase) writes(rows Rows) C.ck_rows {
	p.copied = slices.DeleteFunc(p.copied, regionOf(rows).overlaps)
	if p.c.work == &C.ck_by_each {
		p.copied = append(p.copied, regionOf(rows))
	}
	return p.operand(rows, true)
}

func (p *phase) reads(rows Rows) C.ck_rows { return p.operand(rows, false) }

func (p *phase) operand(rows Rows, writes bool) C.ck_rows {
	if rows.Width == 0 {
		return C.ck_rows{}
	}
	p.capacity = min(p.capacity, rows.room())
	a := access{region: regionOf(rows), writes: writes}
	operand := C.ck_rows{data: (*C.float)(pinned(&p.pinner, rows.Data)), stride: C.size_t(rows.Stride)}
	if a.own = slices.ContainsFunc(p.copied, a.overlaps); a.own {
		operand.own = C.size_t(max(rows.Count, 1) * rows.Stride)
	} else if p.c.work == &C.ck_by_slices && rows.Count == p.count {
		a.slices.from, a.slices.count, a.slices.width, a.slices.stride = a.from, rows.Count, int(p.c.width), rows.Stride
	}
	p.accesses = append(p.accesses, a)
	return operand
}

// routing notes an access to the routes, which have no address that rows could have.
func (p *phase) routing(picks int, writes bool) C.ck_routing {
	if picks > 0 {
		p.picks = max(p.picks, picks)
		p.accesses = append(p.accesses, access{region{1, 2}, reach{own: p.lone}, writes})
	}
	return C.ck_routing{picks: C.int(picks), own: flag(p.lone)}
}

// add appends a phase with its job.
func add[Job any](p *phase, job Job) {
	p.c.job = unsafe.Pointer(keep(p.Routine, job))
	hasShares := p.c.work.share != nil
	conflict := slices.ContainsFunc(p.accesses, func(a access) bool { return slices.ContainsFunc(p.pending, a.conflicts) })
	// With several tokens, such phases hand over through scratch memory and the cache, which no access shows.
	crowded := p.deals == C.CK_DEALS || p.deals > 0 && !p.lone
	if p.c.meeting = p.fence; conflict || hasShares && crowded {
		p.c.meeting = max(p.fence, C.CK_THREADS)
	}
	if p.c.meeting != C.CK_NOBODY {
		p.pending, p.deals, p.fence = nil, 0, C.CK_NOBODY
	}
	p.c.deal, p.deals = p.deals, p.deals+flag(hasShares)
	p.phases, p.pending = append(p.phases, p.c), append(p.pending, p.accesses...)
}
