package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	maxAttempts = 6
	// maxWait is the longest pause that a server may ask for. A longer one would look like a hang.
	maxWait = time.Minute
)

// firstBackoff doubles with each failure. Tests shorten it.
var firstBackoff = 250 * time.Millisecond

// transientError is a failure that another attempt may not meet.
type transientError struct {
	error
	wait     time.Duration // as the server asked
	advanced bool          // the attempt got further than any before it
}

func (e *transientError) Unwrap() error { return e.error }

// retry repeats attempt until it succeeds, fails for good, or stops getting anywhere.
func retry(ctx context.Context, attempt func() error) error {
	for failures := 1; ; failures++ {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		transient, ok := errors.AsType[*transientError](err)
		if !ok {
			return err
		}
		if transient.advanced {
			failures = 1
		}
		if transient.wait > maxWait {
			return fmt.Errorf("%w: try again in %v", err, transient.wait.Round(time.Second))
		}
		if failures == maxAttempts {
			return fmt.Errorf("%w, after %d attempts", err, maxAttempts)
		}
		if err := sleep(ctx, max(transient.wait, firstBackoff<<(failures-1))); err != nil {
			return err
		}
	}
}

// spentLimitPattern matches the Hub's RateLimit header when no request remains: "api";r=0;t=55.
var spentLimitPattern = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

func requestedWait(resp *http.Response) time.Duration {
	match := spentLimitPattern.FindStringSubmatch(resp.Header.Get("RateLimit"))
	if match != nil && resp.StatusCode == http.StatusTooManyRequests {
		seconds, _ := strconv.ParseUint(match[1], 10, 32) // too large a number gives the largest
		return time.Duration(seconds+1) * time.Second     // a second more, as huggingface_hub waits
	}
	value := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	return 0
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
