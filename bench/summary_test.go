package bench

import (
	"math"
	"testing"
	"time"

	"github.com/cleave/cleave"
)

func wantNear(t *testing.T, name string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 1e-9*max(1, want)) {
		t.Errorf("%s is %v, want %v", name, got, want)
	}
}

func wantProfile(t *testing.T, got, want map[string]float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("got the profile %v, want %v", got, want)
	}
	for kind, share := range want {
		wantNear(t, kind, got[kind], share)
	}
}

// madeUpPhase has 100 tokens, 1000 operations and 400 bytes read, and spends half a second on
// products. No counter starts from zero.
func madeUpPhase(seconds time.Duration) phase {
	from := mark{time.Unix(9, 0), 7, cleave.Stats{
		Operations: 50, WeightBytes: 60, CacheBytes: 70, Time: map[string]time.Duration{"products": time.Second},
	}, 0}
	return phase{from, mark{from.at.Add(seconds * time.Second), 107, cleave.Stats{
		Operations: 1050, WeightBytes: 360, CacheBytes: 170, Time: map[string]time.Duration{"products": 1500 * time.Millisecond},
	}, 0}}
}

// Prefill runs at 100, 25 and 50 tokens/s, and at 0.25, 0.2 and 0.1 of the peak. Decode runs at
// 20, 10 and 25 tokens/s, and at 0.1, 0.4 and 0.25 of the bandwidth. So the median of the shares
// is not the share of the medians.
var madeUpRounds = []round{
	{prefill: madeUpPhase(1), decode: madeUpPhase(5), peak: 4000, bandwidth: 800, peer: peerSpeeds{25, 40}},
	{prefill: madeUpPhase(4), decode: madeUpPhase(10), peak: 1250, bandwidth: 100, peer: peerSpeeds{50, 5}},
	{prefill: madeUpPhase(2), decode: madeUpPhase(4), peak: 5000, bandwidth: 400, peer: peerSpeeds{100, 8}},
}

// unevenPlan gives both ranks together 1.5 times the work of rank 0.
var unevenPlan = cleave.Plan{Ranks: []cleave.RankPlan{{WeightBytes: 200}, {WeightBytes: 100}}}

func TestASummaryHasMediansOfEachRoundsFigures(t *testing.T) {
	r := summarize(cleave.Info{Device: "cpu", Ranks: 2}, unevenPlan, Options{}, madeUpRounds)
	wantNear(t, "prefill", r.PrefillTokensPerS, 50)
	wantNear(t, "decode", r.DecodeTokensPerS, 20)
	wantNear(t, "the peak", r.PeakOpsPerS, 4000)
	wantNear(t, "the bandwidth", r.BandwidthBytesPerS, 400)
	wantNear(t, "the share of the peak", r.PrefillPeakShare, 1.5*0.2)
	wantNear(t, "the share of the bandwidth", r.DecodeBandwidthShare, 1.5*0.25)
	wantProfile(t, r.PrefillProfile, map[string]float64{"products": 0.25, "scheduling": 0.75})
	wantProfile(t, r.DecodeProfile, map[string]float64{"products": 0.1, "scheduling": 0.9})
	if r.Peer != nil {
		t.Errorf("a comparison without a peer: %+v", r.Peer)
	}
}

func TestTheMedianOfTwoRoundsIsTheirMean(t *testing.T) {
	wantNear(t, "the median", median(madeUpRounds[:2], func(r round) float64 { return r.peak }), 2625)
}

func TestALaunchedJobHasRankZerosShares(t *testing.T) {
	t.Setenv("RANK", "0")
	t.Setenv("WORLD_SIZE", "2")
	r := summarize(cleave.Info{Device: "cpu", Ranks: 2}, unevenPlan, Options{}, madeUpRounds)
	wantNear(t, "the share of the peak", r.PrefillPeakShare, 0.2)
	wantNear(t, "the share of the bandwidth", r.DecodeBandwidthShare, 0.25)
}

func TestAGPUHasNoPeakAndNoProfile(t *testing.T) {
	r := summarize(cleave.Info{Device: "cuda", Ranks: 2}, unevenPlan, Options{}, madeUpRounds)
	wantNear(t, "the share of the bandwidth", r.DecodeBandwidthShare, 0.25)
	if r.PeakOpsPerS != 0 || r.PrefillPeakShare != 0 || r.PrefillProfile != nil || r.DecodeProfile != nil {
		t.Errorf("got %+v", r)
	}
}

func TestSchedulingIsNeverNegative(t *testing.T) {
	p := madeUpPhase(1)
	p.to.stats.Time["attention"] = 600 * time.Millisecond
	wantProfile(t, p.profile(), map[string]float64{"products": 0.5, "attention": 0.6, "scheduling": 0})
}

func TestRatiosToAPeerAreTakenWithinARound(t *testing.T) {
	got := summarize(cleave.Info{Ranks: 1}, unevenPlan, Options{Peer: []string{"peer"}}, madeUpRounds).Peer
	want := Comparison{
		PrefillTokensPerS: 50, PrefillRatio: Spread{Median: 0.5, Min: 0.5, Max: 4},
		DecodeTokensPerS: 8, DecodeRatio: Spread{Median: 2, Min: 0.5, Max: 3.125},
	}
	if got == nil || *got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
