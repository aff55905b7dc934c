package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
)

// ErrCacheFull marks a request that does not fit the KV cache even alone.
var ErrCacheFull = errors.New("not enough memory for the KV cache")

// A scheduler fills each step with the tokens of the oldest jobs first. When pages run out, the
// youngest jobs give theirs up and are computed again later, so the oldest always gets on.
type scheduler struct {
	runner  Runner
	limits  Limits
	pages   *pages
	sampler sampler
	jobs    []*job
	// reused counts the tokens that came from cached prefixes.
	reused int64

	step backend.Step
	// writers has one entry for each of step.Runs.
	writers []*sequence
	// readers has one entry for each of step.Wanted.
	readers []reader
}

type reader struct {
	job      *job
	seq      *sequence
	position int
}

func newScheduler(runner Runner, limits Limits) *scheduler {
	return &scheduler{runner: runner, limits: limits, pages: newPages(limits.Pages), sampler: sampler{logSumExp: runner.LogSumExp}}
}

// run computes the next step.
func (s *scheduler) run() (cpukernels.Rows, error) {
	s.dropEnded()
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
		s.pages.release(seq)
	}
}

func (s *scheduler) load() Load {
	return Load{Requests: len(s.jobs), UsedPages: s.limits.Pages - s.pages.available(), ReusedTokens: s.reused}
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
			if seq.wanted == len(seq.tokens) {
				continue
			}
			s.voidStaleCache(seq)
			s.reused += int64(s.pages.adopt(seq))
			count := s.room(seq)
			if count == 0 {
				return
			}
			if !s.reserve(seq, count, age) {
				if len(s.step.Tokens) == 0 && age == 0 {
					j.fail(fmt.Errorf("%w: it holds %d tokens", ErrCacheFull, s.limits.Pages*backend.PageTokens))
				}
				return
			}
			s.add(j, seq, count)
		}
	}
}

func (s *scheduler) voidStaleCache(seq *sequence) {
	encoding := 0
	for _, length := range s.limits.Switches {
		if len(seq.tokens) > length {
			encoding++
		}
	}
	if encoding != seq.encoding {
		s.pages.release(seq)
		seq.encoding = encoding
	}
}

// room is the number of seq's tokens that the step can take.
func (s *scheduler) room(seq *sequence) int {
	logitsLeft := backend.MaxWanted(s.limits.Vocabulary) - len(s.step.Wanted)
	if logitsLeft == 0 {
		return 0
	}
	return min(min(len(seq.tokens), seq.wanted+logitsLeft)-seq.cached, backend.MaxTokens-len(s.step.Tokens))
}

// reserve frees pages for count more tokens of seq, if need be those of jobs younger than its own.
// When nothing else can run, the other beams of its job give theirs up too.
func (s *scheduler) reserve(seq *sequence, count, age int) bool {
	fits := func() bool { return s.pages.needed(seq, count) <= s.pages.available() }
	for victim := len(s.jobs) - 1; victim > age && !fits(); victim-- {
		s.release(s.jobs[victim])
	}
	for _, other := range slices.Backward(s.jobs[age].sequences) {
		if len(s.step.Tokens) == 0 && other != seq && !fits() {
			s.pages.release(other)
		}
	}
	return fits()
}

func (s *scheduler) add(j *job, seq *sequence, count int) {
	step := &s.step
	s.pages.extend(seq, count, step)
	step.Runs = append(step.Runs, backend.Run{Position: int32(seq.cached), Count: int32(count), Length: int32(len(seq.tokens)), Pages: int32(len(step.Pages))})
	step.Pages, s.writers = append(step.Pages, seq.pages...), append(s.writers, seq)
	for position := seq.cached; position < seq.cached+count; position++ {
		if position >= seq.wanted {
			step.Wanted, s.readers = append(step.Wanted, int32(len(step.Tokens))), append(s.readers, reader{j, seq, position})
		}
		step.Tokens = append(step.Tokens, int32(seq.tokens[position]))
	}
	seq.cached += count
}

// deliver hands a step's logits to the jobs that wanted them.
func (s *scheduler) deliver(rows cpukernels.Rows) {
	for _, seq := range s.writers {
		s.pages.publish(seq)
	}
	clear(s.writers)
	for i, r := range s.readers {
		if r.job.done {
			continue
		}
		row := logits{values: rows.Row(i)}
		if row.largest, row.logSum = s.runner.LogSumExp(row.values); !row.finite() {
			r.job.fail(errNotFinite)
			continue
		}
		r.seq.wanted = r.position + 1
		r.job.consume(s, r.seq, r.position, row)
	}
	clear(s.readers)
	s.dropEnded()
}
