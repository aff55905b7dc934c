package bench

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cleave/cleave"
)

// tinyModel has a context of 256 tokens.
const tinyModel = "../testdata/conformance/models/llama-gqa"

var oneThread = cleave.Options{Ranks: 1, Threads: 1, DType: "fp32"}

func TestOptionsAreCheckedBeforeTheModel(t *testing.T) {
	noModel := t.TempDir()
	for _, o := range []Options{
		{PromptTokens: -1}, {NewTokens: -1}, {BatchSize: -1}, {Rounds: -1},
		{PromptTokens: 1<<20 + 1}, {NewTokens: 1<<20 + 1}, {BatchSize: 257}, {Rounds: 1001},
	} {
		if _, err := Run(t.Context(), noModel, oneThread, o); !errors.Is(err, cleave.ErrInvalidOption) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
	most := Options{PromptTokens: 1 << 20, NewTokens: 1 << 20, BatchSize: 256, Rounds: 1000}
	if _, err := Run(t.Context(), noModel, oneThread, most); err == nil || errors.Is(err, cleave.ErrInvalidOption) {
		t.Errorf("the largest options: got %v, want only the model to be missing", err)
	}
}

func TestTheTokensHaveToFitTheContext(t *testing.T) {
	if _, err := Run(t.Context(), tinyModel, oneThread, Options{PromptTokens: 200, NewTokens: 56}); !errors.Is(err, cleave.ErrTooLong) {
		t.Errorf("got %v", err)
	}
}

func TestRunABatchInTurnWithAPeer(t *testing.T) {
	peer, calls := fakePeer(t, "", `echo '[{"avg_ts": 50}]'`)
	r, err := Run(t.Context(), tinyModel, oneThread, Options{BatchSize: 3, Rounds: 2, Peer: peer})
	if err != nil {
		t.Fatal(err)
	}
	if r.PromptTokens != 128 || r.NewTokens != 64 || r.BatchSize != 3 || r.DType != "fp32" || r.Ranks != 1 || r.Threads != 1 || r.Kernels == "" {
		t.Errorf("got %+v", r)
	}
	for name, figure := range map[string]float64{
		"prefill": r.PrefillTokensPerS, "decode": r.DecodeTokensPerS, "peak": r.PeakOpsPerS, "bandwidth": r.BandwidthBytesPerS,
		"peak share": r.PrefillPeakShare, "bandwidth share": r.DecodeBandwidthShare,
		"prefill's attention": r.PrefillProfile["attention"], "decode's attention": r.DecodeProfile["attention"],
	} {
		if !(figure > 0) || math.IsInf(figure, 0) {
			t.Errorf("%s is %v", name, figure)
		}
	}
	wantNear(t, "the decode ratio", r.Peer.DecodeRatio.Median, r.DecodeTokensPerS/50)
	if got, want := calls(), strings.Repeat("-m model -p 128 -n 0 -t 1 -r 1 -o json\n-m model -p 0 -n 64 -t 1 -r 1 -o json\n", 2); got != want {
		t.Errorf("the peer ran as\n%swant\n%s", got, want)
	}
}

func TestPhasesCountEverySequenceOfABatch(t *testing.T) {
	model, err := cleave.Open(t.Context(), tinyModel, oneThread)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	for _, batch := range []int{1, 3} {
		prefill, decode, err := runBatch(t.Context(), model, Options{PromptTokens: 20, NewTokens: 30, BatchSize: batch}, rand.New(rand.NewPCG(1, uint64(batch))), nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := prefill.to.tokens - prefill.from.tokens; got != 20*batch {
			t.Errorf("a batch of %d prefilled %d tokens", batch, got)
		}
		// How far the first sequences of a batch get ahead depends on when the others arrive.
		if got := decode.to.tokens - decode.from.tokens; batch == 1 && got != 30 {
			t.Errorf("a batch of %d decoded %d tokens", batch, got)
		}
	}
}

func TestCollectivesRefuseBadOptions(t *testing.T) {
	for _, o := range []cleave.Options{{Ranks: 1}, {Ranks: 1025}, {Comm: "pigeon"}} {
		if _, err := Collectives(t.Context(), o); !errors.Is(err, cleave.ErrInvalidOption) {
			t.Errorf("%d ranks on %q: got %v", o.Ranks, o.Comm, err)
		}
	}
	t.Setenv("RANK", "0")
	t.Setenv("WORLD_SIZE", "2")
	if _, err := Collectives(t.Context(), cleave.Options{Ranks: 3}); !errors.Is(err, cleave.ErrInvalidOption) {
		t.Errorf("3 ranks in a job of 2: got %v", err)
	}
}
