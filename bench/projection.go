package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/job/rank"
	"github.com/cleave/cleave/internal/run/engine"
)

// A Projection is no measurement. Each rank has run the tasks of all its Threads on one core. Between two
// meetings of the threads it has taken the time of the slowest or, if that is longer, the time of the
// bytes at BandwidthBytesPerS, and 3 µs for the meeting. All that runs on one thread counts as it ran.
type Projection struct {
	Threads            int     `json:"threads"`
	BandwidthBytesPerS float64 `json:"bandwidth_bytes_per_s"`

	PrefillTokensPerS    float64 `json:"prefill_tokens_per_s"`
	DecodeTokensPerS     float64 `json:"decode_tokens_per_s"`
	DecodeBandwidthShare float64 `json:"decode_bandwidth_share"`
	// PrefillBusy is the share of all threads' time that is spent in tasks.
	PrefillBusy float64 `json:"prefill_busy"`

	PrefillProfile map[string]float64 `json:"prefill_profile"`
	DecodeProfile  map[string]float64 `json:"decode_profile"`
}

func (o Options) projects() bool { return o.ProjectThreads != 0 || o.ProjectBandwidth != 0 }

func (o Options) checkProjection(load cleave.Options) error {
	const mostThreads, leastBandwidth, mostBandwidth = 1024, 0.001, 1e6
	launched, _ := rank.Launched() // Open reports a faulty launch
	spansHosts := launched.LocalSize > 0 && launched.LocalSize < launched.Size
	switch bandwidth := cmp.Or(o.ProjectBandwidth, 1); {
	case o.ProjectThreads < 0 || o.ProjectThreads > mostThreads || !(bandwidth >= leastBandwidth && bandwidth <= mostBandwidth):
		return fmt.Errorf("%w: a projection takes 1 to %d threads and %g to %g GB/s", cleave.ErrInvalidOption, mostThreads, leastBandwidth, mostBandwidth)
	case o.projects() && (load.Device == rank.DeviceCUDA || load.Comm == rank.CommOneCCL || spansHosts):
		return fmt.Errorf("%w: a projection needs CPU ranks that share memory", cleave.ErrInvalidOption)
	case o.projects() && load.Speculate != "off":
		return fmt.Errorf("%w: a projection is of plain decode, without speculation", cleave.ErrInvalidOption)
	}
	return nil
}

// project takes the bandwidth that was measured for all ranks together.
func project(ctx context.Context, model *cleave.Model, plan cleave.Plan, o Options, measured float64) (*Projection, error) {
	ranks := float64(model.Info().Ranks)
	p := &engine.Projection{Threads: cmp.Or(o.ProjectThreads, model.Info().Threads), Bandwidth: cmp.Or(1e9*o.ProjectBandwidth, measured/ranks)}
	// The first request has the ranks change over.
	if _, _, err := runBatch(ctx, model, Options{PromptTokens: 1, NewTokens: 1, BatchSize: 1}, rand.New(rand.NewPCG(2, 1)), p); err != nil {
		return nil, err
	}
	// One round is enough, as each step is rehearsed. Its prompts differ from the measured ones, which are cached.
	prefill, decode, err := runBatch(ctx, model, o, rand.New(rand.NewPCG(2, 2)), p)
	if err != nil {
		return nil, err
	}
	return &Projection{
		Threads: p.Threads, BandwidthBytesPerS: p.Bandwidth,
		PrefillTokensPerS: prefill.tokenRate(), DecodeTokensPerS: decode.tokenRate(),
		DecodeBandwidthShare: workOf(plan.Ranks) * decode.byteRate() / (ranks * p.Bandwidth),
		PrefillBusy:          prefill.perSecond((prefill.to.busy - prefill.from.busy).Seconds()),
		PrefillProfile:       prefill.profile(), DecodeProfile: decode.profile(),
	}, nil
}
