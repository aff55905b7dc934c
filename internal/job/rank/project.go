package rank

import (
	"errors"

	"github.com/cleave/cleave/internal/run/code"
)

type projection struct {
	Threads   int
	Bandwidth float64
}

// Project has each rank play so many threads with a memory of so many bytes a second or, for 0 threads,
// use its own again. It returns the limits of a step from then on. An error has ended the job.
func (l *Leader) Project(threads int, bandwidth float64) (code.Limits, error) {
	if l.gpu != nil || len(l.networked) > 0 {
		return code.Limits{}, l.fail(errors.New("a projection needs CPU ranks that share memory"))
	}
	err := l.Change(Change{Projection: &projection{threads, bandwidth}})
	return l.limits, err
}

func (m *member) project(p projection) (err error) {
	if err := m.pool.Project(p.Threads, p.Bandwidth); err != nil {
		return err
	}
	if m.limits, err = m.agreeOnLimits(m.program.Listing()); err != nil {
		return err
	}
	if err := m.joinThreads(); err != nil {
		return err
	}
	for _, p := range m.parts() {
		if err := p.program.Resize(m.limits); err != nil {
			return err
		}
	}
	return nil
}
