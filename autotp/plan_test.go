package autotp_test

import (
	"flag"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/testkit/testgraph"
	"github.com/cleave/cleave/models/graph"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func derive(t rapid.TB, g *graph.Builder, logits *graph.Node, options autotp.Options) (*graph.Graph, *autotp.Plan) {
	model, err := g.Finish(logits)
	if err != nil {
		t.Fatal(err)
	}
	plan, err := autotp.Derive(model, options)
	if err != nil {
		t.Fatal(err)
	}
	return model, plan
}

func drawPlan(t *rapid.T, deterministic bool) (*graph.Graph, *autotp.Plan) {
	g := graph.NewBuilder()
	logits := testgraph.Random(g, rapid.Uint64().Draw(t, "seed"))
	return derive(t, g, logits, autotp.Options{Ranks: rapid.SampledFrom([]int{1, 2, 3, 4, 5, 7, 8, 9, 12}).Draw(t, "ranks"), Deterministic: deterministic})
}

func requireSameLogits(t rapid.TB, g *graph.Graph, plan *autotp.Plan, tolerance float64) {
	want := slices.Concat(runUnplanned(g)...)
	for rank, logits := range runPlanned(plan) {
		if got := slices.Concat(logits...); !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
			t.Fatalf("rank %d has %v, want %v", rank, got, want)
		}
	}
}

func TestAPlanComputesWhatItsGraphDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, plan := drawPlan(t, false)
		requireSameLogits(t, g, plan, 1e-9)
	})
}

func TestADeterministicPlanRoundsAsItsGraphDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, plan := drawPlan(t, true)
		requireSameLogits(t, g, plan, 0)
	})
}

func TestSharesTileTheirAxisAndHeadsAreCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, plan := drawPlan(t, rapid.Bool().Draw(t, "deterministic"))
		for _, node := range g.Nodes {
			next, axis := 0, node.Axis
			for rank := range plan.Ranks {
				owned, held := plan.Owned(axis, rank), plan.Features(axis, rank)
				if owned.Len() > 0 && (owned.From != next || owned.From < held.From || owned.To != held.To) {
					t.Fatalf("rank %d owns %v and holds %v of %s, after %d features", rank, owned, held, axis.Name, next)
				}
				next += owned.Len()
				if _, attends := node.Op.(graph.Attend); attends && (plan.Share(axis, rank).Len()-1)*plan.Ranks >= axis.Size {
					t.Fatalf("rank %d of %d has %v of %d heads", rank, plan.Ranks, plan.Share(axis, rank), axis.Size)
				}
			}
			if next != axis.Width() {
				t.Fatalf("the ranks own %d of the %d features of %s", next, axis.Width(), axis.Name)
			}
		}
	})
}

func TestLowRankAttentionIsCutByHead(t *testing.T) {
	builder := graph.NewBuilder()
	g, plan := derive(t, builder, testgraph.LowRank(builder), autotp.Options{Ranks: 4})
	requireSameLogits(t, g, plan, 1e-9)
	collectives := 0
	for _, action := range plan.Actions {
		if action.Kind == autotp.AllReduce || action.Kind == autotp.AllGather || action.SharesMoments() {
			collectives++
		}
		for rank := range plan.Ranks {
			if _, attends := action.Node.Op.(graph.Attend); attends && plan.Share(action.Node.Axis, rank) != (autotp.Range{From: 8 * rank, To: 8*rank + 8}) {
				t.Errorf("rank %d has the heads %v", rank, plan.Share(action.Node.Axis, rank))
			}
		}
	}
	// The embedding, attention, the MLP and the logits.
	if collectives != 4 || !slices.Equal(plan.Steps, plan.Actions) { //nolint:staticcheck // the released name has to keep working
		t.Errorf("%d collectives among %d actions", collectives, len(plan.Actions))
	}
}

func TestGraphsThatCannotBeCutAreRefused(t *testing.T) {
	g, plain := graph.NewBuilder(), graph.LinearSpec{}
	vocabulary, hidden, heads, kv := g.Axis("vocabulary", 8), g.Axis("hidden", 4), g.Heads("heads", 4, 2), g.Heads("shared", 1, 2)
	x := g.Embed("embed", vocabulary, hidden)
	key := g.Linear("k", x, kv, plain)
	x = g.Add(g.Linear("o", g.Attend(g.Linear("q", x, heads, plain), key, key, graph.Attend{}), hidden, plain), g.Linear("leak", key, hidden, plain))
	model, _ := derive(t, g, g.Linear("head", x, vocabulary, plain), autotp.Options{Ranks: 1})
	for ranks, want := range map[int]string{2: "axis shared is copied", 0: "0 ranks", autotp.MaxRanks + 1: "want 1 to"} {
		if _, err := autotp.Derive(model, autotp.Options{Ranks: ranks}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d ranks: got %v, want %q", ranks, err, want)
		}
	}
}

func TestExpertsAreDealtOutOnlyWhereSlicesAreThin(t *testing.T) {
	// 8 of 128 experts of width 768. The last rank has these experts, and this share of each.
	for options, want := range map[autotp.Options][2]autotp.Range{
		{Ranks: 6}:                       {{From: 0, To: 128}, {From: 640, To: 768}},
		{Ranks: 8}:                       {{From: 0, To: 128}, {From: 672, To: 768}},
		{Ranks: 24}:                      {{From: 64, To: 128}, {From: 704, To: 768}},
		{Ranks: 24, Deterministic: true}: {{From: 0, To: 128}, {From: 736, To: 768}},
	} {
		g, plain := graph.NewBuilder(), graph.LinearSpec{}
		vocabulary, hidden, inner := g.Axis("vocabulary", 8), g.Axis("hidden", 4), g.Axis("inner", 768)
		x := g.Embed("embed", vocabulary, hidden)
		mixed := g.Experts("experts", x, g.Linear("router", x, g.Axis("experts", 128), plain), graph.Expert{}, graph.Experts{Inner: inner, TopK: 8})
		_, plan := derive(t, g, g.Linear("head", mixed, vocabulary, plain), options)
		action := plan.Actions[slices.IndexFunc(plan.Actions, func(a *autotp.Action) bool { return a.Node == mixed })]
		if got := [2]autotp.Range{plan.Experts(action, options.Ranks-1), plan.Share(inner, options.Ranks-1)}; got != want {
			t.Errorf("%+v: got %v, want %v", options, got, want)
		}
	}
}
