package cpukernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
)

// shortCodes has a row for each list of scales.
func shortCodes(rows ...[]float32) ck.Weights {
	width := 32 * len(rows[0])
	source := ck.Source{Name: "w", Format: ck.Int4, Rows: len(rows), RowStride: width, ColumnStride: 1, Scales: slices.Concat(rows...)}
	random := rand.New(rand.NewPCG(4, 4))
	for range source.Scales {
		source.Zeros = append(source.Zeros, uint8(random.IntN(16)))
		for range 32 {
			source.Data = append(source.Data, uint8(random.IntN(16)))
		}
	}
	layout := ck.Layout{Format: ck.Int4, Outputs: len(rows), Inputs: width, Group: 32, ShortGrids: true}
	return ck.Weights{Layout: layout, Sources: []ck.Source{source}, Columns: width}
}

func TestShortGridsHoldEveryScaleOfAWindowExactly(t *testing.T) {
	rows := make([][]float32, 70)
	for row := range rows {
		for place := range uint32(256) {
			rows[row] = append(rows[row], math.Float32frombits(math.Float32bits(float32(row%32+32)*0x1p-40)+(place*7%256)<<(18+row%4)))
		}
	}
	whole := shortCodes(rows...)
	if got, want := whole.Bytes(), int64(128*(256*(16+1.5)+2)); got != want {
		t.Errorf("they take %d bytes, want %d", got, want)
	}
	part := whole
	part.FirstInput, part.Inputs = 1000, 100
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for _, w := range []ck.Weights{whole, part} {
			m, source := pack(t, pool, w), w.Sources[0]
			weight := func(row, input int) float32 {
				at := row*w.Columns + w.FirstInput + input
				return source.Scales[at/32] * (float32(source.Data[at]) - float32(source.Zeros[at/32]))
			}
			held := unpacked(t, pool, m, w.Outputs, w.Inputs)
			for _, count := range []int{1, 33} {
				x := ck.Rows{Data: make([]float32, w.Inputs*count), Count: count, Width: w.Inputs, Stride: w.Inputs}
				for r := range count {
					x.Row(r)[(r*251+40)%w.Inputs] = 127
				}
				y := multiply(t, pool, m, x, w.Outputs)
				for r := range count {
					for row, got := range y.Row(r) {
						input := (r*251 + 40) % w.Inputs
						if want := weight(row, input); held.Row(row)[input] != want || got != 127*want {
							t.Fatalf("[%d, %d] holds %v and gives %v, want %v", row, input, held.Row(row)[input], got/127, want)
						}
					}
				}
			}
		}
	})
}

func TestShortGridsRefuseScalesThatNoWindowHas(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for _, scales := range [][]float32{{1, 0}, {1, -1}, {1, 1 + 0x1p-6}, {1 + 0x1p-6, 2}, {1, 0x1.08p9}, {0x1p-40, 0x1p40}} {
			if _, err := pool.Pack(newArena(t, 1<<20), shortCodes([]float32{1, 1}, scales)); err == nil || !strings.Contains(err.Error(), "tensor w has scales") {
				t.Errorf("%v: got %v", scales, err)
			}
		}
	})
}

// independent is a Feedback for inputs that have nothing in common.
func independent(importance []float32) *ck.Feedback {
	n := len(importance)
	f := &ck.Feedback{Factor: ck.Rows{Data: make([]float32, n*n), Count: n, Width: n, Stride: n}}
	for i, value := range importance {
		f.Order, f.Factor.Row(i)[i] = append(f.Order, int32(i)), value
	}
	return f
}

func withShortGrids(t *testing.T, pool *ck.Pool, source ck.Rows, importance []float32) ck.Rows {
	t.Helper()
	w := whole(source, ck.Int4, 32)
	w.ShortGrids, w.Feedback = true, independent(importance)
	return unpacked(t, pool, pack(t, pool, w), source.Count, source.Width)
}

// An exhaustive search over normal weights in groups of 32 leaves 0.0058 of their variance.
func TestShortGridsSuitGroupsOfAnySize(t *testing.T) {
	const outputs, inputs = 200, 512
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for _, c := range []struct{ all, first, most float32 }{{1, 1, 0.0062}, {1e-9, 1, 0.0062}, {1e20, 1, 0.0062}, {1, 0, 0.0062}, {1, 300, 0.0066}, {1, 1e5, 0.0075}, {0, 1, 0}} {
			source := normalRows(t, rand.New(rand.NewPCG(6, 6)), outputs, inputs)
			for row := range outputs {
				for i := range source.Row(row) {
					source.Row(row)[i] *= c.all * map[bool]float32{true: c.first, false: 1}[i < 32]
				}
			}
			held := withShortGrids(t, pool, source, slices.Repeat([]float32{1}, inputs))
			var lost, energy [2]float64 // of the first group and of the others
			for row := range outputs {
				for i, weight := range source.Row(row) {
					lost[min(i/32, 1)] += math.Pow(float64(held.Row(row)[i]-weight), 2)
					energy[min(i/32, 1)] += math.Pow(float64(weight), 2)
				}
			}
			if !(lost[0] <= 1.1*float64(c.most)*energy[0] && lost[1] <= float64(c.most)*energy[1]) {
				t.Errorf("%+v: loses %v and %v", c, lost[0]/energy[0], lost[1]/energy[1])
			}
		}
	})
}

// A scale is within 2⁻⁶ of any number in its window, and some level times it can be any weight, however small.
func TestFeedbackHitsTheWeightsOfAHugeInput(t *testing.T) {
	const outputs, huge = 500, 7
	importance := slices.Repeat([]float32{1}, 256)
	importance[huge] = 1e8
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		source := normalRows(t, rand.New(rand.NewPCG(5, 5)), outputs, len(importance))
		held := withShortGrids(t, pool, source, importance)
		for row := range outputs {
			want := float64(source.Row(row)[huge])
			requireClose(t, "a weight", held.Row(row)[huge], want, max(math.Abs(want)/64, 2e-3))
		}
	})
}
