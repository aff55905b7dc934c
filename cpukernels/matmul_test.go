package cpukernels_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

var formats = map[string]ck.Format{"fp32": ck.F32, "fp16": ck.F16, "bf16": ck.BF16, "int8": ck.Int8, "int4": ck.Int4}

func pack(t testing.TB, pool *ck.Pool, w ck.Weights) *ck.Matrix {
	t.Helper()
	m, err := pool.Pack(newArena(t, w.Bytes()+1<<16), w)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func whole(rows ck.Rows, format ck.Format, group int) ck.Weights {
	layout := ck.Layout{Format: format, Outputs: rows.Count, Inputs: rows.Width, Group: group}
	return ck.Weights{Layout: layout, Sources: []ck.Source{ck.FloatSource(rows)}, Columns: rows.Width}
}

func unpacked(t testing.TB, pool *ck.Pool, m *ck.Matrix, outputs, inputs int) ck.Rows {
	ids := make([]int32, outputs)
	for i := range ids {
		ids[i] = int32(i)
	}
	rows := guarded(t, outputs, inputs, inputs)
	pool.Lookup(rows, m, ids, 0)
	return rows
}

func multiply(t testing.TB, pool *ck.Pool, m *ck.Matrix, x ck.Rows, outputs int) ck.Rows {
	y := guarded(t, x.Count, outputs, (outputs+63)/64*64)
	pool.MatMul(y, x, m, nil)
	return y
}

// exactActivations survive both rounding to bf16 and quantizing to 8 bits in any block.
func exactActivations(t testing.TB, random *rand.Rand, count, width int) ck.Rows {
	x := guarded(t, count, width, width)
	for r := range count {
		for i := range width {
			x.Row(r)[i] = float32(random.IntN(255)-127) / 64
			if i%8 == 0 || i == width-1 {
				x.Row(r)[i] = 127.0 / 64
			}
		}
	}
	return x
}

func TestProductsMatchPlainSums(t *testing.T) {
	shapes := []struct{ outputs, columns, first, inputs, group int }{
		{1, 1, 0, 1, 64}, {70, 137, 0, 137, 64}, {129, 400, 81, 235, 32}, {64, 400, 200, 131, 128}, {9, 4301, 70, 4231, 128}, {5, 10, 4, 0, 64},
	}
	precision := map[ck.Format]float64{ck.F16: 0x1p-9, ck.BF16: 0x1p-6, ck.Int8: 0.025, ck.Int4: 1}
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(1, 1))
		for name, format := range formats {
			for i, s := range shapes {
				source := normalRows(t, random, s.outputs, s.columns)
				w := whole(source, format, s.group)
				w.FirstInput, w.Inputs, w.Bias, w.Symmetric = s.first, s.inputs, normalRows(t, random, 1, s.outputs).Data, i%2 == 0
				m := pack(t, pool, w)
				held := unpacked(t, pool, m, s.outputs, s.inputs)
				for o := range s.outputs {
					for k, weight := range held.Row(o) {
						requireClose(t, name+" weight", weight, float64(source.Row(o)[s.first+k]), precision[format])
					}
				}
				for _, tokens := range []int{1, 2, 3, 4, 5, 6, 7, 31} {
					x := exactActivations(t, random, tokens, s.inputs)
					y := multiply(t, pool, m, x, s.outputs)
					for r := range tokens {
						for o, got := range y.Row(r) {
							want := float64(w.Bias[o])
							for k, weight := range held.Row(o) {
								want += float64(weight) * float64(x.Row(r)[k])
							}
							requireClose(t, fmt.Sprint(name, s, tokens), got, want, 1e-6+5e-7*float64(s.inputs))
						}
					}
				}
			}
		}
	})
}

func TestProductsAtEveryRowCount(t *testing.T) {
	const outputs, inputs, most = 70, 165, 33 // an odd number of bf16 rungs, which end within a line
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(2, 1))
		source, x := normalRows(t, random, outputs, inputs), exactActivations(t, random, most, inputs)
		plain := whole(source, ck.BF16, 0)
		plain.Plain = true
		short := whole(source, ck.Int4, 32)
		short.ShortGrids, short.Feedback = true, independent(slices.Repeat([]float32{1}, 192))
		all := []ck.Weights{plain, short, whole(source, ck.Int8, 32), whole(source, ck.Int4, 32)}
		for _, format := range formats {
			all = append(all, whole(source, format, 128))
		}
		for _, format := range []ck.Format{ck.FP8, ck.FP4} {
			codes, _ := testweights.Minifloats(random, format, outputs, inputs, 32)
			all = append(all, ck.Weights{Layout: ck.Layout{Format: format, Outputs: outputs, Inputs: inputs, Group: 32}, Sources: []ck.Source{codes}, Columns: inputs})
		}
		for _, w := range all {
			w.Bias = source.Data[:outputs]
			m := pack(t, pool, w)
			held, y := unpacked(t, pool, m, outputs, inputs), multiply(t, pool, m, x, outputs)
			requireRows(t, fmt.Sprint(w.Layout), y, 5e-7*inputs, func(r int) []float64 {
				want := widen(w.Bias, 0)
				for o := range want {
					for k, weight := range held.Row(o) {
						want[o] += float64(weight) * float64(x.Row(r)[k])
					}
				}
				return want
			})
			for some := (ck.Rows{Data: x.Data, Count: 1, Width: inputs, Stride: inputs}); some.Count < most; some.Count++ {
				got := multiply(t, pool, m, some, outputs)
				for r := range got.Count {
					if !slices.Equal(got.Row(r), y.Row(r)) {
						t.Fatalf("%v: row %d of %d has other bits", w.Layout, r, got.Count)
					}
				}
			}
		}
	})
}

func TestARowsBitsDoNotDependOnItsBatch(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(2, 2))
		source, x := normalRows(t, random, 70, 1100), normalRows(t, random, 50, 1100)
		for name, format := range formats {
			m := pack(t, pool, whole(source, format, 64))
			together, alone := multiply(t, pool, m, x, 70), guarded(t, 1, 70, 128)
			for _, r := range []int32{0, 23, 49} {
				if pool.MatMul(alone, x, m, []int32{r}); !slices.Equal(alone.Row(0), together.Row(int(r))) {
					t.Errorf("%s: row %d differs", name, r)
				}
			}
		}
	})
}

func TestIntegerSumsDoNotSaturate(t *testing.T) {
	const inputs = 256
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for format, top := range map[ck.Format]uint8{ck.Int8: 255, ck.Int4: 15} {
			codes := append(slices.Repeat([]uint8{top}, inputs), make([]uint8, inputs)...)
			source := ck.Source{Format: format, Data: codes, Rows: 2, RowStride: inputs, ColumnStride: 1, Scales: []float32{1, 1}, Zeros: []uint8{0, top}}
			layout := ck.Layout{Format: format, Outputs: 2, Inputs: inputs, Group: inputs}
			m := pack(t, pool, ck.Weights{Layout: layout, Sources: []ck.Source{source}, Columns: inputs})
			for _, value := range []float32{127, -127} {
				y := multiply(t, pool, m, ck.Rows{Data: slices.Repeat([]float32{value}, inputs), Count: 1, Width: inputs, Stride: inputs}, 2)
				if want := value * float32(top) * inputs; !slices.Equal(y.Row(0), []float32{want, -want}) {
					t.Errorf("got %v, want ±%v", y.Row(0), want)
				}
			}
		}
	})
}

func TestQuantizingKeepsConstantsAndOutliers(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		source := guarded(t, 6, 64, 64)
		for r, value := range []float32{0, 0.37, -5e4, 1e-12, 1e30, 0.01} {
			copy(source.Row(r), slices.Repeat([]float32{value}, 64))
		}
		source.Row(5)[7] = 900
		for _, format := range []ck.Format{ck.Int8, ck.Int4} {
			for _, symmetric := range []bool{false, true} {
				w := whole(source, format, 64)
				w.Symmetric = symmetric
				held := unpacked(t, pool, pack(t, pool, w), 6, 64)
				for r := range 6 {
					want := float64(source.Row(r)[7])
					requireClose(t, fmt.Sprint(format, symmetric, r), held.Row(r)[7], want, math.Abs(want)/200)
				}
			}
		}
	})
}

func TestQuantizingNamesATensorThatIsNotFinite(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
			random := rand.New(rand.NewPCG(3, 3))
			good, broken := normalRows(t, random, 70, 200), normalRows(t, random, 10, 200)
			broken.Row(3)[150] = float32(bad)
			w := whole(good, ck.Int4, 64)
			w.Sources, w.Outputs = append(w.Sources, ck.FloatSource(broken)), 80
			w.Sources[1].Name = "second.weight"
			if _, err := pool.Pack(newArena(t, 1<<20), w); err == nil || !strings.Contains(err.Error(), "second.weight") {
				t.Errorf("%v: got %v", bad, err)
			}
		}
	})
}

func halfWeights(words []uint16, format ck.Format, inputs int) ck.Weights {
	data, _ := binary.Append(nil, binary.LittleEndian, words)
	source := ck.Source{Format: format, Data: data, Rows: len(words) / inputs, RowStride: inputs, ColumnStride: 1}
	return ck.Weights{Layout: ck.Layout{Format: format, Outputs: source.Rows, Inputs: inputs}, Sources: []ck.Source{source}, Columns: inputs}
}

func TestEveryBF16PatternSurvives12Bits(t *testing.T) {
	const inputs, spacing = 512, 128
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		// Each of 16 panels has the patterns of 16 binades, which its window covers.
		words := make([]uint16, 16*64*inputs)
		for i := range words {
			words[i] = uint16(i/(64*inputs)<<11 | i*17%2048 | i/2048%2<<15)
		}
		requireSurvival(t, pool, words, inputs)
	})
	// Among ones, most patterns are patches, which are the same C in every set.
	pool, err := ck.New(ck.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	words := slices.Repeat([]uint16{0x3f80}, 1<<16*spacing)
	for pattern := range 1 << 16 {
		words[pattern*spacing+pattern%spacing] = uint16(pattern)
	}
	requireSurvival(t, pool, words, inputs)
}

func requireSurvival(t *testing.T, pool *ck.Pool, words []uint16, inputs int) {
	t.Helper()
	m := pack(t, pool, halfWeights(words, ck.BF16, inputs))
	if !m.Is12Bit() {
		t.Fatal("the matrix stayed plain")
	}
	for i, got := range unpacked(t, pool, m, len(words)/inputs, inputs).Data {
		if math.Float32bits(got) != uint32(words[i])<<16 {
			t.Fatalf("%#04x came back as %#08x", words[i], math.Float32bits(got))
		}
	}
}

func TestTwelveBitsMultiplyLikeSixteen(t *testing.T) {
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(4, 4))
		for _, every := range []int{211, 5} { // a few strays, then too many
			source := normalRows(t, random, 70, 1301)
			for i := 0; i < len(source.Data); i += every {
				source.Data[i] *= []float32{0, 1e-9, 1e6}[i%3]
			}
			w := whole(source, ck.BF16, 0)
			small := pack(t, pool, w)
			w.Plain = true
			plain := pack(t, pool, w)
			if small.Is12Bit() != (every == 211) || plain.Is12Bit() {
				t.Fatalf("with a stray every %d weights, 12 bits is %v", every, small.Is12Bit())
			}
			for _, tokens := range []int{1, 8, 40} {
				x := normalRows(t, random, tokens, 1301)
				got, want := multiply(t, pool, small, x, 70), multiply(t, pool, plain, x, 70)
				for r := range tokens {
					if !slices.Equal(got.Row(r), want.Row(r)) {
						t.Fatalf("row %d of %d differs", r, tokens)
					}
				}
			}
		}
	})
}

func TestEveryFiniteF16PatternSurvives(t *testing.T) {
	var words []uint16
	for magnitude := range uint16(0x7c00) {
		words = append(words, magnitude, magnitude|0x8000)
	}
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		for i, got := range unpacked(t, pool, pack(t, pool, halfWeights(words, ck.F16, 256)), len(words)/256, 256).Data {
			exponent, mantissa := int(words[i]>>10&31), float64(words[i]&1023)
			if exponent > 0 {
				mantissa += 1024
			}
			requireClose(t, "fp16", got, math.Ldexp(mantissa, max(exponent, 1)-25)*(1-2*float64(words[i]>>15)), 0)
		}
	})
}

// An outlier channel that carries no signal must not drown the channels beside it.
func TestOutlierChannelsKeepTheirNeighbours(t *testing.T) {
	const outputs, inputs, tokens, channel = 70, 300, 9, 77
	eachSet(t, func(t *testing.T, pool *ck.Pool) {
		random := rand.New(rand.NewPCG(8, 8))
		source, x := normalRows(t, random, outputs, inputs), normalRows(t, random, tokens, inputs)
		for r := 1; r < tokens; r++ {
			x.Row(r)[channel] = 400
		}
		for o := range outputs {
			source.Row(o)[channel] = 2 + source.Row(o)[channel]/4
		}
		w := whole(source, ck.Int8, 128)
		w.Outliers, w.Importance = true, slices.Repeat([]float32{1}, inputs)
		w.Importance[channel] = 400 * 400
		m := pack(t, pool, w)
		y, alone := multiply(t, pool, m, x, outputs), guarded(t, 1, outputs, 128)
		for r := range tokens {
			for o, got := range y.Row(r) {
				want := 0.0
				for k, weight := range source.Row(o) {
					want += float64(weight) * float64(x.Row(r)[k])
				}
				// Plain rounding is off by up to 4 through the weight, and by about 7 through the activations.
				requireClose(t, "a product", got, want, 1.5)
			}
			if pool.MatMul(alone, x, m, []int32{int32(r)}); !slices.Equal(alone.Row(0), y.Row(r)) {
				t.Errorf("row %d depends on its batch", r)
			}
		}
	})
}
