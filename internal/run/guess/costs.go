package guess

import (
	"math"
	"math/bits"
	"time"
)

const (
	doublings  = 8
	firstDoubt = 0.3 * 0.3
)

// Costs estimate the time of a decode step from its rows.
//
// That time drifts with the context and with the machine's other work, so a step is compared only with the one
// before it. What is learned is the slope of each doubling of the rows, from 0 where rows are free to 1 where
// the time doubles too.
type Costs struct {
	usual, slopes [doublings]float64
	// doubts is the covariance of the slopes.
	doubts [doublings][doublings]float64
	// level is the log of the seconds of one row, once lastRows is set.
	level float64
	// The last step had lastRows, and took e^lastTime seconds.
	lastRows int
	lastTime float64
}

// NewCosts starts from slopes that are a little too low, since only steps that are tried can correct them.
// With experts, each further row brings weights of its own.
func NewCosts(experts bool) Costs {
	usual := [doublings]float64{0.05, 0.1, 0.25, 0.55, 0.8, 0.9, 1, 1}
	if experts {
		usual = [doublings]float64{0.35, 0.45, 0.55, 0.6, 0.7, 0.8, 0.9, 1}
	}
	c := Costs{usual: usual, slopes: usual}
	for i := range doublings {
		c.doubts[i][i] = firstDoubt
	}
	return c
}

// spans returns how much of the log of the rows lies in each doubling. The last takes all that is left.
func spans(rows int) (logs [doublings]float64) {
	rows = max(rows, 1) // a step has none if its only request was cancelled just before
	whole := min(bits.Len(uint(rows))-1, doublings-1)
	for i := range whole {
		logs[i] = math.Ln2
	}
	logs[whole] = math.Log(float64(rows)) - float64(whole)*math.Ln2
	return logs
}

func (c *Costs) logRatio(rows int) (sum float64) {
	for i, span := range spans(rows) {
		sum += span * c.slopes[i]
	}
	return sum
}

// Of returns seconds, which are 0 until a step has been timed.
func (c *Costs) Of(rows int) float64 {
	if c.lastRows == 0 {
		return 0
	}
	return math.Exp(c.level + c.logRatio(rows))
}

// Note learns from a step.
func (c *Costs) Note(rows int, took time.Duration) {
	const levelRate, mostRise = 0.25, 0.4
	logTime := math.Log(max(took, 1).Seconds())
	if c.lastRows == 0 {
		c.level = logTime - c.logRatio(rows)
	} else if rows != c.lastRows {
		c.correct(rows, logTime-c.lastTime-c.logRatio(rows)+c.logRatio(c.lastRows))
	}
	// A step may have been held up by anything, but none is faster than the machine.
	c.level += levelRate * min(logTime-c.logRatio(rows)-c.level, mostRise)
	c.lastRows, c.lastTime = rows, logTime
}

// correct is a Kalman filter's update, for a change of rows whose log of time was off by so much.
func (c *Costs) correct(rows int, surprise float64) {
	const noise, mostDeviations = 0.15, 2.5
	moved, variance := spans(rows), noise*noise
	for i, span := range spans(c.lastRows) {
		moved[i] -= span
	}
	var gains [doublings]float64
	for i := range gains {
		for j, span := range moved {
			gains[i] += c.doubts[i][j] * span
		}
		variance += gains[i] * moved[i]
	}
	bound := mostDeviations * math.Sqrt(variance)
	for i, gain := range gains {
		c.slopes[i] = min(max(c.slopes[i]+gain/variance*min(max(surprise, -bound), bound), 0), 1.25)
		for j := range gains {
			c.doubts[i][j] -= gain * gains[j] / variance
		}
	}
}

// Fade comes once a step. It has what once seemed dear tried again.
func (c *Costs) Fade() {
	const rate = 0.001
	c.level -= 2 * rate
	for i := range c.slopes {
		c.slopes[i] += rate * (c.usual[i] - c.slopes[i])
		for j := range c.slopes {
			c.doubts[i][j] *= 1 - rate
		}
		c.doubts[i][i] += rate * firstDoubt
	}
}
