package backend

import (
	"time"

	"github.com/cleave/cleave/internal/run/code"
)

// Work is the running cost of a rank's steps.
type Work struct {
	// WeightBytes is the memory that products have read, and Operations their multiplications and additions.
	WeightBytes, Operations int64
	// CacheBytes is the part of the KV cache that attention has read, once for each run.
	CacheBytes int64
	Time       [code.Kinds]time.Duration
}
