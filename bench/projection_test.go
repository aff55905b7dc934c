package bench

import (
	"errors"
	"testing"

	"github.com/cleave/cleave"
)

// Rank 0 reads over 20 kB for a token, so at 1 MB/s no machine decodes 50 a second.
func TestAProjectionIsBoundByASlowMemory(t *testing.T) {
	for _, name := range []string{"llama-gqa", "qwen3-moe"} {
		o := Options{PromptTokens: 140, NewTokens: 3, Rounds: 1, ProjectThreads: 5, ProjectBandwidth: 0.001}
		result, err := Run(t.Context(), "../testdata/conformance/models/"+name, cleave.Options{Ranks: 3, DType: "fp32", RandomWeights: true}, o)
		if err != nil {
			t.Fatal(err)
		}
		if p := result.Projected; p.Threads != 5 || p.BandwidthBytesPerS != 1e6 || !(p.DecodeBandwidthShare > 0 && p.DecodeBandwidthShare <= 1.05) ||
			!(p.PrefillBusy > 0 && p.PrefillBusy < 1) || !(p.DecodeTokensPerS > 0 && p.DecodeTokensPerS < 50) {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestImpossibleProjectionsAreRefusedBeforeLoading(t *testing.T) {
	for _, o := range []Options{{ProjectThreads: -1}, {ProjectThreads: 1025}, {ProjectBandwidth: -1}, {ProjectBandwidth: 1e7}} {
		if _, err := Run(t.Context(), "./absent", cleave.Options{}, o); !errors.Is(err, cleave.ErrInvalidOption) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
	if _, err := Run(t.Context(), "./absent", cleave.Options{Device: "cuda"}, Options{ProjectThreads: 2}); !errors.Is(err, cleave.ErrInvalidOption) {
		t.Errorf("on a GPU: got %v", err)
	}
	for name, value := range map[string]string{"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"} {
		t.Setenv(name, value)
	}
	if _, err := Run(t.Context(), "./absent", cleave.Options{}, Options{ProjectThreads: 2}); !errors.Is(err, cleave.ErrInvalidOption) {
		t.Errorf("on two hosts: got %v", err)
	}
}
