// Package bench times a model against the limits of the machine, and against a peer.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/cleave/cleave"
)

// Options describe a benchmark. A zero takes the default.
type Options struct {
	// PromptTokens (256) are prefilled and then NewTokens (64) decoded, for each of BatchSize (1) sequences.
	// The defaults shrink to fit a short context.
	PromptTokens, NewTokens, BatchSize int
	// Rounds (5) is the number of runs whose medians are reported.
	Rounds int
	// Peer is a llama-bench command line with its model. It runs in turn with cleave.
	Peer []string
	// ProjectThreads and ProjectBandwidth, in GB/s, ask for a projection for ranks that each have them.
	// If only one is set, the other is what a rank has here.
	ProjectThreads   int
	ProjectBandwidth float64
}

// A Result has medians over the rounds. A share is a fraction of the limit measured in the same round.
// On a GPU there is no arithmetic peak and no profile.
type Result struct {
	DType   string `json:"dtype"`
	Kernels string `json:"kernels"`
	Ranks   int    `json:"ranks"`
	Threads int    `json:"threads"`

	PromptTokens int `json:"prompt_tokens"`
	NewTokens    int `json:"new_tokens"`
	BatchSize    int `json:"batch_size"`

	PrefillTokensPerS float64 `json:"prefill_tokens_per_s"`
	DecodeTokensPerS  float64 `json:"decode_tokens_per_s"`

	// PeakOpsPerS is for the instruction that multiplies weights of this dtype.
	PeakOpsPerS          float64 `json:"peak_ops_per_s"`
	BandwidthBytesPerS   float64 `json:"bandwidth_bytes_per_s"`
	PrefillPeakShare     float64 `json:"prefill_peak_share"`
	DecodeBandwidthShare float64 `json:"decode_bandwidth_share"`

	// GuessedTokens and AcceptedTokens are the totals of all rounds' speculation.
	GuessedTokens  int64 `json:"guessed_tokens"`
	AcceptedTokens int64 `json:"accepted_tokens"`

	// The profiles have each kind of operation's share of rank 0's time.
	PrefillProfile map[string]float64 `json:"prefill_profile"`
	DecodeProfile  map[string]float64 `json:"decode_profile"`

	Peer      *Comparison `json:"peer,omitempty"`
	Projected *Projection `json:"projected,omitempty"`
}

type round struct {
	prefill, decode phase
	bandwidth, peak float64
	peer            peerSpeeds
}

// Run loads a model and times it. It measures plain decode unless load has a Speculate or a DraftModel.
func Run(ctx context.Context, name string, load cleave.Options, o Options) (Result, error) {
	o.BatchSize, o.Rounds = cmp.Or(o.BatchSize, 1), cmp.Or(o.Rounds, 5)
	const mostTokens, mostBatch, mostRounds = 1 << 20, 256, 1000
	if min(o.PromptTokens, o.NewTokens, o.BatchSize, o.Rounds) < 0 || max(o.PromptTokens, o.NewTokens) > mostTokens || o.BatchSize > mostBatch || o.Rounds > mostRounds {
		return Result{}, fmt.Errorf("%w: a benchmark takes 1 to %d tokens, a batch of 1 to %d, and 1 to %d rounds", cleave.ErrInvalidOption, mostTokens, mostBatch, mostRounds)
	}
	if load.Speculate == "" && load.DraftModel == "" {
		load.Speculate = "off"
	}
	if err := o.checkProjection(load); err != nil {
		return Result{}, err
	}
	plan, err := cleave.PlanModel(ctx, name, load)
	if err != nil {
		return Result{}, err
	}
	model, err := cleave.Open(ctx, name, load)
	if err != nil {
		return Result{}, err
	}
	defer model.Close()
	context := cmp.Or(model.Info().Context, math.MaxInt)
	o.PromptTokens, o.NewTokens = cmp.Or(o.PromptTokens, min(256, context/2)), cmp.Or(o.NewTokens, min(64, context/4))
	rounds, err := measure(ctx, model, o)
	if err != nil {
		return Result{}, err
	}
	result := summarize(model.Info(), plan, o, rounds)
	if o.projects() {
		if result.Projected, err = project(ctx, model, plan, o, result.BandwidthBytesPerS); err != nil {
			return Result{}, err
		}
	}
	return result, nil
}

func measure(ctx context.Context, model *cleave.Model, o Options) ([]round, error) {
	info := model.Info()
	if info.Context > 0 && o.PromptTokens+o.NewTokens >= info.Context {
		return nil, fmt.Errorf("%w: %d prompt tokens and %d new ones do not fit the context of %d", cleave.ErrTooLong, o.PromptTokens, o.NewTokens, info.Context)
	}
	probes, err := startProbes(info)
	if err != nil {
		return nil, err
	}
	defer probes.close()

	random := rand.New(rand.NewPCG(1, 1))
	warmUp := Options{PromptTokens: min(o.PromptTokens, 256), NewTokens: 1, BatchSize: 1}
	if _, _, err := runBatch(ctx, model, warmUp, random, nil); err != nil {
		return nil, err
	}
	rounds := make([]round, o.Rounds)
	for i := range rounds {
		r := &rounds[i]
		r.peak = probes.peak()
		if r.prefill, r.decode, err = runBatch(ctx, model, o, random, nil); err != nil {
			return nil, err
		}
		if r.bandwidth, err = probes.bandwidth(); err != nil {
			return nil, err
		}
		if len(o.Peer) > 0 {
			if r.peer, err = runPeer(ctx, o, info.Ranks*info.Threads); err != nil {
				return nil, err
			}
		}
	}
	return rounds, nil
}

func sorted(rounds []round, figure func(round) float64) []float64 {
	var figures []float64
	for _, r := range rounds {
		figures = append(figures, figure(r))
	}
	slices.Sort(figures)
	return figures
}

func median(rounds []round, figure func(round) float64) float64 {
	figures := sorted(rounds, figure)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}

func medianProfile(rounds []round, of func(round) phase) map[string]float64 {
	profile := of(rounds[0]).profile()
	for kind := range profile {
		profile[kind] = median(rounds, func(r round) float64 { return of(r).profile()[kind] })
	}
	return profile
}

// workOf some ranks is a multiple of rank 0's, which alone is counted. It goes by their weights.
func workOf(ranks []cleave.RankPlan) (times float64) {
	for _, held := range ranks {
		times += float64(held.WeightBytes) / float64(ranks[0].WeightBytes)
	}
	return times
}

func summarize(info cleave.Info, plan cleave.Plan, o Options, rounds []round) Result {
	allRanks := workOf(plan.Ranks[:probedRanks(info)])
	result := Result{
		DType: info.DType, Kernels: info.Kernels, Ranks: info.Ranks, Threads: info.Threads,
		PromptTokens: o.PromptTokens, NewTokens: o.NewTokens, BatchSize: o.BatchSize,
		PrefillTokensPerS:  median(rounds, func(r round) float64 { return r.prefill.tokenRate() }),
		DecodeTokensPerS:   median(rounds, func(r round) float64 { return r.decode.tokenRate() }),
		BandwidthBytesPerS: median(rounds, func(r round) float64 { return r.bandwidth }),
		DecodeBandwidthShare: median(rounds, func(r round) float64 {
			return allRanks * r.decode.byteRate() / r.bandwidth
		}),
	}
	for _, r := range rounds {
		result.GuessedTokens += r.decode.to.stats.GuessedTokens - r.decode.from.stats.GuessedTokens
		result.AcceptedTokens += r.decode.to.stats.AcceptedTokens - r.decode.from.stats.AcceptedTokens
	}
	if !onGPU(info) {
		result.PeakOpsPerS = median(rounds, func(r round) float64 { return r.peak })
		result.PrefillPeakShare = median(rounds, func(r round) float64 {
			return allRanks * r.prefill.perSecond(float64(r.prefill.to.stats.Operations-r.prefill.from.stats.Operations)) / r.peak
		})
		result.PrefillProfile = medianProfile(rounds, func(r round) phase { return r.prefill })
		result.DecodeProfile = medianProfile(rounds, func(r round) phase { return r.decode })
	}
	if len(o.Peer) > 0 {
		result.Peer = compare(rounds)
	}
	return result
}
