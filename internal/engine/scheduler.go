package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
)

// ErrCacheFull marks a request that does not fit the KV cache even alone.
var ErrCacheFull = errors.New("not enough memory for the KV cache")

// A scheduler fills each step with the tokens of the oldest jobs first. When pages run out, the
// youngest jobs give theirs up and are computed again later, so the oldest always gets on.
type scheduler struct {
	runner  Runner
	limits  Limits
	pages   pages
	sampler sampler
	jobs    []*job

	step backend.Step
	// readers has one entry for each of step.Wanted.
	readers []reader
}

type reader struct {
	job      *job
	seq      *sequence
	position int
}

func newScheduler(runner Runner, limits Limits) *scheduler {
	return &scheduler{runner: runner, limits: limits, pages: pages{limit: limits.Pages}, sampler: sampler{logSumExp: runner.LogSumExp}}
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

func (s *scheduler) failAll(err error) {
	for _, j := range s.jobs {
		if !j.done {
			j.fail(err)
		}
	}
}

func (s *scheduler) fill() {
	s.step.Reset()
	s.readers = s.readers[:0]
	for age, j := range s.jobs {
		for _, seq := range j.sequences {
			if seq.wanted == len(seq.tokens) {
				continue
			}
			s.voidStaleCache(seq)
			count := s.room(seq)
			if count == 0 {
				return
			}
			if !s.reserve(s.pages.needed(seq, count), age) {
				if age == 0 {
					j.fail(fmt.Errorf("%w: it holds %d tokens", ErrCacheFull, s.limits.Pages*backend.PageTokens))
				}
				return
			}
			s.add(j, seq, count)
		}
	}
}

func (s *scheduler) voidStaleCache(seq *sequence) {
	for _, length := range s.limits.Switches {
		if seq.length <= length && len(seq.tokens) > length {
			s.pages.release(seq)
		}
	}
	seq.length = len(seq.tokens)
}

// room is the number of seq's tokens that the step can take.
func (s *scheduler) room(seq *sequence) int {
	logitsLeft := backend.MaxWanted(s.limits.Vocabulary) - len(s.step.Wanted)
	if logitsLeft == 0 {
		return 0
	}
	return min(min(len(seq.tokens), seq.wanted+logitsLeft)-seq.cached, backend.MaxTokens-len(s.step.Tokens))
}

// reserve frees pages, if need be those of jobs younger than the one of the given age.
func (s *scheduler) reserve(needed, age int) bool {
	for victim := len(s.jobs) - 1; s.pages.available() < needed; victim-- {
		if victim == age {
			return false
		}
		s.release(s.jobs[victim])
	}
	return true
}

func (s *scheduler) add(j *job, seq *sequence, count int) {
	step := &s.step
	s.pages.extend(seq, count, step)
	step.Runs = append(step.Runs, backend.Run{Position: int32(seq.cached), Count: int32(count), Length: int32(seq.length), Pages: int32(len(step.Pages))})
	step.Pages = append(step.Pages, seq.pages...)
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
