package cleave

import (
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/weights"
)

// Options say how to load a model. The zero value suits most uses.
type Options struct {
	// Tokenizer is a folder or a Hub id; by default the tokenizer comes with the model.
	Tokenizer string
	// Ranks is the number of parts that the model is cut into: by default one for each NUMA node.
	Ranks int
	// Threads is the number for each rank: by default its share of the physical cores.
	Threads int
	// DType is "auto" (as stored), "fp32", "bf16", "fp16", "int8" or "int4".
	DType string
	// GroupSize is the number of weights that share a scale: 32, 64 or 128. The default is 64 for
	// int4 and 128 for int8.
	GroupSize int
	// Symmetric quantizes without a zero point.
	Symmetric bool
	// Kernels names a kernel set; by default the best that the CPU has.
	Kernels string
	// RandomWeights reads only config.json, for benchmarks.
	RandomWeights bool
	// RankCommand, if set, starts each rank but the first as a process, which has to call RunRank.
	// Without it the ranks are threads of this process.
	RankCommand []string
	// Progress hears how far a download or the loading has come, in bytes.
	Progress func(task string, done, total int64)
	// Warn hears of what is odd but no reason to stop.
	Warn func(message string)
}

const maxThreads = 4096

func (o Options) check() (weights.Precision, error) {
	precision, err := weights.NewPrecision(o.DType, o.GroupSize, o.Symmetric)
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", ErrInvalidOption, err)
	case o.Ranks < 0 || o.Ranks > autotp.MaxRanks:
		err = fmt.Errorf("%w: %d ranks: want 1 to %d", ErrInvalidOption, o.Ranks, autotp.MaxRanks)
	case o.Threads < 0 || o.Threads > maxThreads:
		err = fmt.Errorf("%w: %d threads: want 1 to %d", ErrInvalidOption, o.Threads, maxThreads)
	}
	return precision, err
}

func (o Options) progress(task string, done, total int64) {
	if o.Progress != nil {
		o.Progress(task, done, total)
	}
}

func (o Options) warn(message string) {
	if o.Warn != nil {
		o.Warn(message)
	}
}
