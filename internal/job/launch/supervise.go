package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cleave/cleave/internal/job/link"
)

const (
	// settle is how long after a failure the job goes on, for news of a likelier cause to arrive.
	settle = 3 * link.Tick
	// patience is how much longer than their grace the launcher waits for hosts to clean up.
	patience = 2 * time.Second
)

var errInterrupted = &failure{Text: "interrupted"}

// supervisor takes a job from connecting through running to stopping. One goroutine owns it.
type supervisor struct {
	config    *Config
	hosts     []*hostLink
	post      func(event)
	stopping  bool
	grace     time.Duration
	cause     *failure
	failedFor time.Duration
}

func supervise(ctx context.Context, c *Config, hosts []*hostLink) error {
	events, done := make(chan event), make(chan struct{})
	defer close(done)
	s := &supervisor{config: c, grace: DefaultGrace, post: func(e event) {
		select {
		case events <- e:
		case <-done:
		}
	}}
	for i, r := range hosts {
		if err := r.connect(c, s.post); err != nil {
			s.fail(&failure{Text: fmt.Sprintf("cannot start %s: %v", r.task.ranksName(), err)})
			s.stop()
			break
		}
		defer r.abandon()
		r.link.send(message{Kind: msgPrepare, Timeout: c.Timeout, FindPort: i == 0 && c.MasterPort == 0})
		s.hosts = append(s.hosts, r)
	}

	ticker := time.NewTicker(link.Tick)
	defer ticker.Stop()
	interrupt := ctx.Done()
	for !s.all(func(r *hostLink) bool { return r.gone }) && s.failedFor < s.grace+patience {
		select {
		case e := <-events:
			s.handle(e)
		case <-ticker.C:
			s.tick()
		case <-interrupt:
			if interrupt = nil; s.cause == nil {
				s.grace = c.Grace
			}
			s.fail(errInterrupted)
			s.stop()
		}
	}
	switch {
	case s.cause == nil, s.cause == errInterrupted && s.all(func(r *hostLink) bool { return r.finished }):
		return nil
	case ctx.Err() != nil: // Ctrl-C reaches the ranks too, whose deaths are then no news
		return fmt.Errorf("ended the job: %w", context.Cause(ctx))
	}
	return s.cause
}

func (s *supervisor) all(is func(*hostLink) bool) bool {
	return !slices.ContainsFunc(s.hosts, func(r *hostLink) bool { return !is(r) })
}

func (s *supervisor) handle(e event) {
	r := e.from
	if e.gone != nil {
		s.lose(r, e.gone)
		r.gone = true
		return
	}
	switch e.message.Kind {
	case msgHello:
		r.hello = e.message.Hello
		// No rank starts until every host has answered.
		if s.cause == nil && s.all(func(r *hostLink) bool { return r.hello != nil }) {
			s.start()
		}
	case msgFinished:
		r.finished = true
		if s.all(func(r *hostLink) bool { return r.finished }) {
			s.stop()
		}
	case msgFailure:
		s.fail(e.message.Failure)
	case msgStopped:
		r.stopped = true
		r.hangUp()
	}
}

func (s *supervisor) start() {
	c := s.config
	master := []string{
		"MASTER_ADDR=" + cmp.Or(c.MasterAddr, masterAddress(s.hosts)),
		variable("MASTER_PORT", cmp.Or(c.MasterPort, s.hosts[0].hello.Port)),
	}
	for _, r := range s.hosts {
		r.task.Env = append(r.task.Env, master...)
		r.link.send(message{Kind: msgStart, Task: &r.task})
		if !r.overSSH {
			continue
		}
		if r.task.FirstRank == 0 {
			go r.link.copyFrom(0, c.Stdin)
		}
		go s.relay(r, 1, c.Stdout)
		go s.relay(r, 2, c.Stderr)
	}
}

func (s *supervisor) relay(r *hostLink, stream int, to *os.File) {
	if err := r.link.copyTo(to, stream); err != nil {
		f := &failure{Text: fmt.Sprintf("output of %s: %v", r.task.ranksName(), err)}
		s.post(event{from: r, message: message{Kind: msgFailure, Failure: f}})
	}
}

func (s *supervisor) tick() {
	for _, r := range s.hosts {
		if r.link.Silent(s.config.Timeout) && !r.gone {
			s.lose(r, fmt.Errorf("no answer for %v (--timeout)", s.config.Timeout))
			r.abandon()
		}
	}
	if s.cause != nil {
		if s.failedFor += link.Tick; s.failedFor >= settle {
			s.stop()
		}
	}
}

func (s *supervisor) lose(r *hostLink, why error) {
	if r.stopped {
		return
	}
	verb := "lost"
	if r.hello == nil {
		verb = "cannot start"
	}
	s.fail(&failure{Text: fmt.Sprintf("%s %s: %v", verb, r.task.ranksName(), why)})
}

func (s *supervisor) fail(f *failure) {
	if s.cause == nil || s.cause.Secondary && !f.Secondary && !s.stopping {
		s.cause = f
	}
}

func (s *supervisor) stop() {
	if s.stopping {
		return
	}
	s.stopping = true
	for _, r := range s.hosts {
		if r.hello == nil && r.overSSH {
			r.abandon() // nothing runs there yet, and ssh may be slow to give up
		}
		r.link.send(message{Kind: msgStop, Timeout: s.grace})
	}
}
