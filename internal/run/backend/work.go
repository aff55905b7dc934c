package backend

import "time"

// A Kind is a class of operations in a profile.
type Kind int

// The kinds.
const (
	Products Kind = iota
	Attention
	Activations
	Norms
	Collectives
	Other
	kinds
)

// KindNames are indexed by Kind.
var KindNames = [kinds]string{"products", "attention", "activations", "norms", "collectives", "other"}

// Work is the running cost of a rank's steps.
type Work struct {
	// WeightBytes is the memory that products have read, and Operations their multiplications and additions.
	WeightBytes, Operations int64
	// CacheBytes is the part of the KV cache that attention has read, once for each run.
	CacheBytes int64
	Time       [kinds]time.Duration
}
