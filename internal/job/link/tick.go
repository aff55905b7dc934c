package link

import (
	"context"
	"iter"
	"time"
)

// Tick is the period of heartbeats and the unit of timeouts. Counting ticks rather than reading a
// clock leaves out the time for which this process was stopped, so Ctrl-Z of a whole job is no silence.
const Tick = 100 * time.Millisecond

// Ticks yields once a tick until ctx ends. Ticks that were missed are not made up for.
func Ticks(ctx context.Context) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for ticks := time.Tick(Tick); ; {
			select {
			case <-ctx.Done():
			case <-ticks:
			}
			if ctx.Err() != nil || !yield(struct{}{}) {
				return
			}
		}
	}
}

// After calls expire once the process has run for the given time, unless ctx ends first.
func After(ctx context.Context, d time.Duration, expire func()) {
	for range Ticks(ctx) {
		if d -= Tick; d <= 0 {
			expire()
			return
		}
	}
}
