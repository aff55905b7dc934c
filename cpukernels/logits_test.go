package cpukernels_test

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testlogits"
)

var forbidden = float32(math.Inf(-1))

func sortedIDs(scores []float32) (ids []int32) {
	for id, score := range scores {
		if score != forbidden {
			ids = append(ids, int32(id))
		}
	}
	slices.SortStableFunc(ids, func(a, b int32) int { return cmp.Compare(scores[b], scores[a]) })
	return ids
}

func TestChoosingAgreesWithSorting(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		chooser, random := pool.NewChooser(), rand.New(rand.NewPCG(2, 2))
		for _, name := range slices.Sorted(maps.Keys(testlogits.Spreads)) {
			for _, count := range []int{1, 37, 6001} {
				scores := testlogits.Draw(name, count)
				order := sortedIDs(scores)
				for _, k := range []int{1, 2, 50, 3000, 9000} {
					if want := slices.Sorted(slices.Values(order[:min(k, len(order))])); !slices.Equal(chooser.Best(scores, k), want) {
						t.Errorf("%s: the best %d of %d differ", name, k, count)
					}
				}
				for _, how := range [][4]float64{{1, 0.9, 0, 50}, {1e9, 1, 0, 5}, {2, 0.8, 0.5, 3000}, {1, 0.9, 0}, {0.3, 1, 0}, {2, 0.5, 0.6}, {1, 1, 0.2}, {1, 1e-9, 0}, {1e-30, 0.99, 1}} {
					kept := keptSums(scores, order[:min(cmp.Or(int(how[3]), count), len(order))], how[0], how[1], how[2])
					for _, chance := range []float64{0, random.Float64(), random.Float64(), 1 - 1e-16} {
						// The sums are those of fp32, so a token may be drawn just past its own stretch.
						at, target := slices.Index(order, int32(chooser.Draw(scores, int(how[3]), how[0], how[1], how[2], chance))), chance*kept[len(kept)-1]
						if slack := 1e-6 * kept[len(kept)-1]; at < 0 || at+1 >= len(kept) || target < kept[at]-slack || target > kept[at+1]+slack {
							t.Errorf("%s of %d with %v: a chance of %v draws place %d of %d", name, count, how, chance, at, len(kept)-1)
						}
					}
				}
			}
		}
		if huge := []float32{1, -forbidden, 2}; !slices.Equal(chooser.Best(huge, 2), []int32{1, 2}) || chooser.Draw(huge, 2, 1, 0.5, 0, 0.5) != 1 {
			t.Error("a score that has overflowed is not the best")
		}
		if none := []float32{forbidden, forbidden}; len(chooser.Best(none, 1)) != 0 || chooser.Draw(none, 0, 1, 0.5, 0, 0.5) != -1 {
			t.Error("a forbidden token was chosen")
		}
	})
}

// keptSums has 0 and the running sums of the weights that transformers' top-p and min-p keep.
func keptSums(scores []float32, order []int32, temperature, topP, minP float64) []float64 {
	weight := func(id int32) float64 {
		return math.Exp((float64(scores[id]) - float64(scores[order[0]])) / temperature)
	}
	sums, total := []float64{0}, 0.0
	for _, id := range order {
		total += weight(id)
	}
	for i, id := range order {
		if i > 0 && (topP < 1 && sums[i] >= topP*total || weight(id) < minP) {
			break
		}
		sums = append(sums, sums[i]+weight(id))
	}
	return sums
}

func TestThreadsSummarizeRows(t *testing.T) {
	const width = 20001
	rows := ck.Rows{Data: slices.Concat(testlogits.Draw("normal", width), testlogits.Draw("few", width), testlogits.Draw("flat", width), testlogits.Draw("flat", width)), Count: 4, Width: width, Stride: width}
	copy(rows.Row(2), slices.Repeat([]float32{forbidden}, 9000))
	rows.Row(3)[12345] = float32(math.NaN())
	alone := newPool(t, 1).Summarize(nil, rows)
	for row, got := range alone[:3] {
		sum := 0.0
		for _, x := range rows.Row(row) {
			sum += math.Exp(float64(x))
		}
		if got.Best != int(sortedIDs(rows.Row(row))[0]) || !(math.Abs(got.LogSum-math.Log(sum)) <= 2e-6) {
			t.Errorf("row %d: got %+v, want a sum of %v", row, got, math.Log(sum))
		}
	}
	if got := newPool(t, 7).Summarize(nil, rows); !slices.Equal(got[:3], alone[:3]) || !math.IsNaN(got[3].LogSum) {
		t.Errorf("7 threads give %v, and one %v", got, alone)
	}
}
