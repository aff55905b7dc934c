package engine

import (
	"cmp"
	"context"
	"time"
)

// A Projection has requests run as if each rank had other threads and another memory. They have to be
// the only requests. Its results may be read by an Observer, and between requests.
type Projection struct {
	Threads int
	// Bandwidth is in bytes a second.
	Bandwidth float64
	// Ahead is how far a clock on that machine would be ahead of the real one, and Busy how long its
	// average thread would have spent in tasks.
	Ahead, Busy time.Duration
}

type projectionKey struct{}

// WithProjection returns a context whose requests are projected.
func WithProjection(ctx context.Context, p *Projection) context.Context {
	return context.WithValue(ctx, projectionKey{}, p)
}

// project follows the oldest job.
func (s *scheduler) project() (err error) {
	if len(s.jobs) == 0 || s.jobs[0].projection == s.projection {
		return nil
	}
	s.projection = s.jobs[0].projection
	p := cmp.Or(s.projection, &Projection{})
	s.limits, err = s.runner.Project(p.Threads, p.Bandwidth)
	return err
}
