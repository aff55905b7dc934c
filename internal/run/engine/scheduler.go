package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/cache"
	"github.com/cleave/cleave/internal/run/code"
)

// ErrCacheFull marks a request that does not fit the KV cache even alone.
var ErrCacheFull = errors.New("not enough memory for the KV cache")

// A scheduler fills each step with the tokens of the oldest jobs first. When pages run out, the
// youngest jobs give theirs up and are computed again later, so the oldest always gets on.
type scheduler struct {
	runner Runner
	limits code.Limits
	cache  *cache.Cache
	// samplers are by thread.
	samplers   []sampler
	projection *Projection
	jobs       []*job
	// reused counts the tokens that came from cached prefixes.
	reused int64

	step backend.Step
	// writers has one entry for each of step.Runs.
	writers []*sequence
	// readers has one entry for each of step.Wanted.
	readers   []reader
	summaries []cpukernels.Summary
}

type sequence struct {
	cache.Sequence
	// wanted is the first token whose logits have yet to be consumed. At len(Tokens) the sequence rests.
	wanted int
}

type reader struct {
	job      *job
	seq      *sequence
	position int
	// act is what the job does with the logits.
	act func()
}

// run computes the next step.
func (s *scheduler) run() (cpukernels.Rows, error) {
	s.dropEnded()
	if err := s.project(); err != nil {
		return cpukernels.Rows{}, err
	}
	s.fill()
	if len(s.step.Tokens) == 0 {
		return cpukernels.Rows{}, nil
	}
	return s.runner.Run(&s.step)
}

func (s *scheduler) dropEnded() {
	s.jobs = slices.DeleteFunc(s.jobs, func(j *job) bool {
		ended := j.done || j.cancelled.Load()
		if ended {
			s.release(j)
		}
		return ended
	})
}

func (s *scheduler) release(j *job) {
	for _, seq := range j.sequences {
		s.cache.Release(&seq.Sequence)
	}
}

func (s *scheduler) load() Load {
	return Load{Requests: len(s.jobs), CacheTokens: s.cache.HeldTokens(), ReusedTokens: s.reused}
}

func (s *scheduler) failAll(err error) {
	for _, j := range s.jobs {
		if !j.done {
			j.fail(err)
		}
	}
}

func (s *scheduler) fill() {
	s.step.Reset()
	s.writers, s.readers = s.writers[:0], s.readers[:0]
	for age, j := range s.jobs {
		for _, seq := range j.sequences {
			if seq.wanted == len(seq.Tokens) {
				continue
			}
			s.reused += int64(s.cache.Match(&seq.Sequence, seq.wanted))
			count := s.room(seq)
			if count == 0 {
				return
			}
			if !s.reserve(seq, count, age) {
				if len(s.step.Tokens) > 0 || age > 0 {
					return
				}
				// A window gives pages back as it goes, so it may still get on a page at a time.
				if count = min(count, backend.PageTokens-seq.Cached()%backend.PageTokens); !s.cache.Fits(&seq.Sequence, count) {
					j.fail(fmt.Errorf("%w: it holds %d tokens", ErrCacheFull, s.cache.Capacity()))
					return
				}
			}
			s.add(j, seq, count)
		}
	}
}

// room is the number of seq's tokens that the step can take.
func (s *scheduler) room(seq *sequence) int {
	logitsLeft := s.limits.Logits - len(s.step.Wanted)
	if logitsLeft == 0 {
		return 0
	}
	return min(min(len(seq.Tokens), seq.wanted+logitsLeft)-seq.Cached(), s.limits.Tokens-len(s.step.Tokens))
}

// reserve frees pages for count more tokens of seq, if need be those of jobs younger than its own.
// When nothing else can run, the other beams of its job give theirs up too.
func (s *scheduler) reserve(seq *sequence, count, age int) bool {
	fits := func() bool { return s.cache.Fits(&seq.Sequence, count) }
	for victim := len(s.jobs) - 1; victim > age && !fits(); victim-- {
		s.release(s.jobs[victim])
	}
	for _, other := range slices.Backward(s.jobs[age].sequences) {
		if len(s.step.Tokens) == 0 && other != seq && !fits() {
			s.cache.Release(&other.Sequence)
		}
	}
	return fits()
}

func (s *scheduler) add(j *job, seq *sequence, count int) {
	first, row := seq.Cached(), len(s.step.Tokens)
	s.cache.Extend(&seq.Sequence, count, &s.step)
	s.writers = append(s.writers, seq)
	for position := max(first, seq.wanted); position < seq.Cached(); position++ {
		s.step.Wanted, s.readers = append(s.step.Wanted, int32(row+position-first)), append(s.readers, reader{job: j, seq: seq, position: position})
	}
}

// deliver hands a step's logits to the jobs that wanted them, and only then lets its tokens stand.
func (s *scheduler) deliver(rows cpukernels.Rows) {
	s.study(rows)
	for _, r := range s.readers {
		if !r.job.done {
			r.seq.wanted = r.position + 1
			r.act()
		}
	}
	for _, seq := range s.writers {
		s.cache.Commit(&seq.Sequence)
	}
	clear(s.writers)
	clear(s.readers)
	s.dropEnded()
}

// study lets the jobs look at their rows, on all threads.
func (s *scheduler) study(rows cpukernels.Rows) {
	pool := s.runner.Pool()
	for len(s.samplers) < pool.Threads() {
		s.samplers = append(s.samplers, newSampler(pool))
	}
	s.summaries = pool.Summarize(s.summaries[:0], rows)
	pool.Each(len(s.readers), func(i, thread int) {
		r, row := &s.readers[i], logits{rows.Row(i), s.summaries[i]}
		if row.finite() {
			r.act = r.job.consume(&s.samplers[thread], r.seq, r.position, row)
		} else {
			r.act = func() { r.job.fail(errNotFinite) }
		}
	})
	if s.projection != nil {
		s.projection.Ahead, s.projection.Busy = pool.Projected()
	}
}
