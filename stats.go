package cleave

import (
	"time"

	"github.com/cleave/cleave/internal/run/code"
)

// Stats are the model's present load, and running totals of rank 0's work.
type Stats struct {
	// Requests are running or waiting, and hold room for CacheTokens in the KV cache.
	Requests, CacheTokens int
	// ReusedTokens counts the tokens that cached prefixes have saved from being computed.
	ReusedTokens int64
	// GuessedTokens counts the guesses that steps have checked, and AcceptedTokens those that stood.
	GuessedTokens, AcceptedTokens int64
	// WeightBytes is the memory that matrix products have read, and Operations counts their
	// multiplications and additions.
	WeightBytes, Operations int64
	// CacheBytes is the memory that attention has read from the KV cache.
	CacheBytes int64
	// Time is by kind of operation. "collectives" includes waiting for other ranks. A GPU works on
	// after an operation has been started, so there the times say little.
	Time map[string]time.Duration
}

// Stats returns the load, and the work done since Open.
func (m *Model) Stats() Stats {
	work, load := m.engine.Work(), m.engine.Load()
	stats := Stats{
		Requests: load.Requests, CacheTokens: load.CacheTokens, ReusedTokens: load.ReusedTokens,
		GuessedTokens: load.GuessedTokens, AcceptedTokens: load.AcceptedTokens,
		WeightBytes: work.WeightBytes, Operations: work.Operations, CacheBytes: work.CacheBytes, Time: map[string]time.Duration{},
	}
	for kind, name := range code.KindNames {
		stats.Time[name] = work.Time[kind]
	}
	return stats
}
