package calibrate

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/cpu"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func newPool(t *testing.T) *cpukernels.Pool {
	t.Helper()
	pool, err := cpukernels.New(cpukernels.Options{Threads: 2})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

// correlated has rows that are mostly mixtures of a few directions, and inputs of very different sizes.
func correlated(random *rand.Rand, count, width int) sample {
	const directions = 12
	s, basis := sample{x: rowsIn(new([]float32), count, width)}, make([]float64, directions*width)
	for i := range basis {
		basis[i] = random.NormFloat64()
	}
	for row := range count {
		s.rows = append(s.rows, weightedRow{row, float64(1 + row%3*4), row%50 == 0})
		for d := range directions {
			amount := random.NormFloat64()
			for i := range width {
				s.x.Row(row)[i] += float32((amount*basis[d*width+i] + 0.1*random.NormFloat64()) * float64(1+i%7))
			}
		}
	}
	return s
}

func TestTheFeedbackFactorsTheMeanProductsOfTheInputs(t *testing.T) {
	const rows, width = 2100, 300 // more than one batch of rows, and three blocks with a group that is not full
	s, a := correlated(rand.New(rand.NewPCG(1, 1)), rows, width), algebra{pool: newPool(t)}
	f, err := a.feedback(s, 64)
	if err != nil {
		t.Fatal(err)
	}
	squares := s.meanSquares(width)
	coefficient := func(i, k int) float64 { return map[bool]float64{true: 1, false: float64(f.Factor.Row(i)[k])}[i == k] }
	for j := 0; j < len(f.Order); j += 13 {
		for k := 0; k < j && f.Order[j] < width; k += 7 {
			if f.Order[k] >= width {
				continue
			}
			var got, want float64
			for i := j; i < len(f.Order); i++ {
				got += float64(f.Factor.Row(i)[i]) * coefficient(i, j) * coefficient(i, k)
			}
			for _, r := range s.rows {
				want += r.weight * float64(s.x.Row(r.row)[f.Order[j]]) * float64(s.x.Row(r.row)[f.Order[k]]) / rows
			}
			got *= slices.Sorted(slices.Values(squares))[width/2]
			if math.Abs(got-want) > 1e-3*math.Sqrt(squares[f.Order[j]]*squares[f.Order[k]]) {
				t.Fatalf("inputs %d and %d: got %v, want %v", f.Order[j], f.Order[k], got, want)
			}
		}
	}
}

func TestFeedbackCutsTheErrorOnRowsThatItHasNotSeen(t *testing.T) {
	const outputs, width, seen = 70, 300, 600
	random, a := rand.New(rand.NewPCG(2, 2)), algebra{pool: newPool(t)}
	s, w := correlated(random, seen+50, width), make([]float32, outputs*width)
	for i := range w {
		w[i] = float32(random.NormFloat64())
	}
	arena, err := cpukernels.NewArena(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	defer arena.Close()
	errorOf := func(layout cpukernels.Layout, f *cpukernels.Feedback) (sum float64) {
		data := cpukernels.Source{Format: cpukernels.F32, Data: unsafe.Slice((*byte)(unsafe.Pointer(&w[0])), 4*len(w)), Rows: outputs, RowStride: width, ColumnStride: 1}
		packed, err := a.pool.Pack(arena, cpukernels.Weights{Layout: layout, Sources: []cpukernels.Source{data}, Columns: width, Feedback: f})
		if err != nil {
			t.Fatal(err)
		}
		held := rowsIn(new([]float32), 1, width)
		for output := range outputs {
			a.pool.Lookup(held, packed, []int32{int32(output)}, 0)
			for _, r := range s.rows[seen:] {
				miss := 0.0
				for i, x := range s.x.Row(r.row) {
					miss += float64(x * (held.Row(0)[i] - w[output*width+i]))
				}
				sum += miss * miss
			}
		}
		return sum
	}
	for format, group := range map[cpukernels.Format]int{cpukernels.Int4: 64, cpukernels.Int8: 128} {
		f, err := a.feedback(sample{x: s.x, rows: s.rows[:seen]}, group)
		if err != nil {
			t.Fatal(err)
		}
		layout := cpukernels.Layout{Format: format, Outputs: outputs, Inputs: width, Group: group}
		if ratio := errorOf(layout, f) / errorOf(layout, nil); !(ratio < 0.2) {
			t.Errorf("format %v keeps %v of its error", format, ratio)
		}
	}
}

// Rounded to bytes, the products of such inputs are those of no real numbers.
func TestInputsThatAreHugeOnTheSameFewTokensStillFactor(t *testing.T) {
	random, a := rand.New(rand.NewPCG(4, 4)), algebra{pool: newPool(t)}
	s := correlated(random, 200, 300)
	for i := range 100 {
		for _, row := range []int{7, 8, 9} {
			s.x.Row(row)[i] = float32(1e5 * random.NormFloat64())
		}
	}
	f, err := a.feedback(s, 32)
	if err != nil {
		t.Fatal(err)
	}
	for i := range f.Factor.Count {
		if row := f.Factor.Row(i)[:i+1]; !(row[i] >= 0.1) {
			t.Fatalf("input %d has an importance of %v, below its damping", f.Order[i], row[i])
		}
	}
}

func TestTokensWhoseOrdinaryChannelsAreTinyCountMoreBeforeAttention(t *testing.T) {
	s := correlated(rand.New(rand.NewPCG(3, 3)), 200, 100)
	for _, row := range []int{7, 50} { // the second opens a sequence, and has its weight already
		for i := range s.x.Row(row) {
			s.x.Row(row)[i] /= 100
		}
		s.x.Row(row)[3] = 200
	}
	want := slices.Clone(s.rows)
	s.stressSinks()
	if got := s.rows[7]; !got.sink || got.weight < 16*want[7].weight {
		t.Errorf("the sink is %+v", got)
	}
	if want[7] = s.rows[7]; !slices.Equal(s.rows, want) {
		t.Error("another token has changed")
	}
}

// In fp32 nothing is quantized, so the walk has to end in the reference's logits.
func TestAWalkComputesWhatTheModelDoes(t *testing.T) {
	for _, name := range []string{"models/llama-gqa", "models/qwen3-moe", "recent/gemma4-e", "recent/qwen3_5", "recent/lfm2", "recent/deepseek-v3", "recent/gpt-oss"} {
		dir := "../../../testdata/conformance/" + name
		model, err := weights.Open(source.Model.Open, dir, weights.Precision{DType: "fp32"})
		if err != nil {
			t.Fatal(err)
		}
		want := testmodel.ReadAnswers(t, dir)
		r, err := Start(t.Context(), Job{Model: model, Pool: newPool(t), Text: export.Text{Windows: [][]int{want.IDs[:9], want.IDs}}, Warn: func(string) {}})
		if err != nil {
			t.Fatal(err)
		}
		for _, idle := range r.listing.Idle {
			for _, buffer := range idle { // as the walk does with large ones
				clear(r.walk.Blocks[buffer].Host)
			}
			if route, ok := r.walk.Next().(code.Route); ok {
				r.route(route)
			}
			if product, ok := r.walk.Next().(code.Product); ok && r.walk.Picks(product.Y) > 0 {
				requireOwnRows(t, r, product)
				continue
			}
			if err := r.walk.Advance(func(int, *cpukernels.Weights) error { return nil }, func(int, backend.Matrix) {}); err != nil {
				t.Fatal(err)
			}
		}
		var got []float32
		for i, id := range want.IDs[1:] {
			logits, sum := r.walk.OnHost(r.listing.Logits).Row(9+i), 0.0
			for _, logit := range logits {
				sum += math.Exp(float64(logit))
			}
			got = append(got, logits[id]-float32(math.Log(sum)))
		}
		if off := testmodel.MaxError(got, want.Logprobs); off > 1e-3 {
			t.Errorf("%s: off by up to %v", name, off)
		}
		r.Close()
		model.Close()
	}
}

// requireOwnRows runs a product of experts, and checks that each one's sample gives its rows of the result.
func requireOwnRows(t *testing.T, r *Run, product code.Product) {
	t.Helper()
	var want []float32
	err := r.walk.Advance(func(int, *cpukernels.Weights) error { return nil }, func(index int, packed backend.Matrix) {
		part := product.Parts[slices.IndexFunc(product.Parts, func(p code.Part) bool { return p.Matrix == index })]
		s, y := r.inputsOf(product, part.Run), rowsIn(new([]float32), 1, r.listing.Matrices[index].Layout.Outputs)
		for i := 0; i < len(s.rows) && part.Column == 0; i++ {
			r.algebra.pool.MatMul(y, s.x, cpu.Packed(packed), []int32{int32(s.rows[i].row)})
			want = append(want, y.Data[0])
		}
	})
	y := r.walk.OnHost(product.Y)
	if err != nil || len(want) != y.Count {
		t.Fatalf("%d of %d rows: %v", len(want), y.Count, err)
	}
	for row := range y.Count {
		if y.Row(row)[0] != want[row] {
			t.Fatalf("row %d came from another input", row)
		}
	}
}
