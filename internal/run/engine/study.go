package engine

import "github.com/cleave/cleave/cpukernels"

// A study looks at rows of logits on all of rank 0's threads.
type study struct {
	pool *cpukernels.Pool
	// samplers are by thread.
	samplers  []sampler
	summaries []cpukernels.Summary
}

func (s *study) each(rows cpukernels.Rows, look func(i int, s *sampler, row logits)) {
	for len(s.samplers) < s.pool.Threads() {
		s.samplers = append(s.samplers, newSampler(s.pool))
	}
	s.summaries = s.pool.Summarize(s.summaries[:0], rows)
	s.pool.Each(rows.Count, func(i, thread int) { look(i, &s.samplers[thread], logits{rows.Row(i), s.summaries[i]}) })
}
