package program

import (
	"runtime"
	"time"
)

// A yielder keeps the Go runtime's monitor thread asleep. Once a goroutine has run for 10 ms without
// yielding, the monitor takes its processor away during every C call, and wakes twice for each. With
// all cores busy that costs a stream of short kernels 5% of its time, and a yield every few
// milliseconds a fraction of that.
type yielder struct {
	sinceYield, sinceLongCall time.Duration
}

// after is told how long each operation took.
func (y *yielder) after(took time.Duration) {
	const (
		interval = 5 * time.Millisecond
		// Among calls this long, yields come too late to help, and the monitor seldom wakes anyway.
		longCall = 5 * time.Millisecond
		calm     = 20 * time.Millisecond
	)
	y.sinceYield, y.sinceLongCall = y.sinceYield+took, y.sinceLongCall+took
	if took > longCall {
		y.sinceLongCall = 0
	}
	if y.sinceYield > interval && y.sinceLongCall > calm {
		runtime.Gosched()
		y.sinceYield = 0
	}
}
