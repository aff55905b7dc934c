package cpukernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"unsafe"
)

// An outcome is what one operation gave on the self-check's fixed input.
type outcome struct {
	name   string
	values []float32
}

var portableOutcomes = sync.OnceValues(func() ([]outcome, error) { return exercise(portable) })

// selfCheck guards against a compiler, a CPU or a hypervisor that gets an instruction set wrong.
func selfCheck(set *kernelSet) error {
	want, err := portableOutcomes()
	if err != nil {
		return err
	}
	got, err := exercise(set)
	if err != nil {
		return err
	}
	for i, w := range want {
		limit := 1e-5 * float64(max(slices.Max(w.values), -slices.Min(w.values)))
		for j, value := range got[i].values {
			if !(math.Abs(float64(value-w.values[j])) <= limit) {
				return fmt.Errorf("%s gives %g where portable C gives %g", w.name, value, w.values[j])
			}
		}
	}
	return nil
}

// randomRows are multiples of 1/64, which bf16 holds exactly.
func randomRows(random *rand.Rand, count, width int) Rows {
	rows := Rows{make([]float32, count*width), count, width, width}
	for i := range rows.Data {
		rows.Data[i] = float32(2*random.IntN(128)-127) / 64
	}
	return rows
}

func floatSource(rows Rows) Source {
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(rows.Data))), 4*len(rows.Data))
	return Source{Format: F32, Data: data, Rows: rows.Count, RowStride: rows.Stride, ColumnStride: 1}
}

// randomCodes are a panel of FP8 or FP4.
func randomCodes(random *rand.Rand, format Format, width int) Weights {
	const group = 32
	source := Source{Format: format, Rows: PanelWidth, RowStride: width, ColumnStride: 1, Scales: slices.Repeat([]float32{0.5}, PanelWidth*width/group)}
	mask := map[Format]uint8{FP8: 0xbf, FP4: 0xf}[format]
	for range PanelWidth * width {
		source.Data = append(source.Data, uint8(random.Uint32())&mask)
	}
	return Weights{Layout: Layout{Format: format, Outputs: PanelWidth, Inputs: width, Group: group}, Sources: []Source{source}, Columns: width}
}

// exercise runs every tile and every row operation once.
func exercise(set *kernelSet) ([]outcome, error) {
	const tokens, width, headSize = 6, 160, 80
	pool, err := start(set, Options{})
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	arena, err := NewArena(1 << 20)
	if err != nil {
		return nil, err
	}
	defer arena.Close()

	random := rand.New(rand.NewPCG(1, 2))
	x, other := randomRows(random, tokens, width), randomRows(random, tokens, width)
	var outcomes []outcome
	result := func(name string, count, width int) Rows {
		y := Rows{make([]float32, count*width), count, width, width}
		outcomes = append(outcomes, outcome{name, y.Data})
		return y
	}

	// The weights lie on the 4-bit grid, so every set has to find the same codes.
	weights := randomRows(random, PanelWidth, width)
	for i := range weights.Data {
		weights.Data[i] = []float32{-7, 8, float32(random.IntN(16) - 7)}[min(i%16, 2)] / 4
	}
	for format, name := range []string{F32: "fp32", F16: "fp16", BF16: "bf16", Int8: "int8", Int4: "int4"} {
		layout := Layout{Format: Format(format), Outputs: PanelWidth, Inputs: width, Group: 64}
		m, err := pool.Pack(arena, Weights{Layout: layout, Sources: []Source{floatSource(weights)}, Columns: width})
		if err != nil {
			return nil, err
		}
		for count := 1; count <= tokens; count++ {
			pool.MatMul(result("a product in "+name, count, PanelWidth), Rows{x.Data, count, width, width}, m, nil)
		}
	}

	for _, format := range []Format{FP8, FP4} {
		m, err := pool.Pack(arena, randomCodes(random, format, width))
		if err != nil {
			return nil, err
		}
		for count := 1; count <= tokens; count++ {
			pool.MatMul(result("a product of small floats", count, PanelWidth), Rows{x.Data, count, width, width}, m, nil)
		}
	}

	pool.Normalize(result("a norm", tokens, width), x, Norm{Unit: width, Weight: other.Row(0), Bias: other.Row(1), Centered: true})
	pool.Rotate(result("a rotation", tokens, width), x, other.Data, headSize, 36, false)
	pool.Add(result("a sum", tokens, width), x, other, 2)
	for fn := SiLU; fn <= Identity; fn++ {
		pool.Activate(result("an activation", 1, width), x, other, fn)
	}
	for _, format := range []Format{F32, F16} {
		a := Attention{Format: format, HeadSize: headSize, Heads: 2, Group: 2, Scale: 0.1, Slopes: []float32{0.5, 0.25}}
		batch := Batch{Spans: []Span{{Count: tokens}}, Pages: []int32{0}}
		pool.Attend(result("attention", tokens, width), x, other, x, &a, arena.Bytes(a.PageBytes()), 0, batch)
	}
	recurrence, steps := Recurrence{Heads: 2, Group: 1, KeySize: 8, ValueSize: headSize}, Rows{Data: other.Data, Width: 2, Stride: width}
	state := Cache{Memory: arena.Bytes(recurrence.PageBytes()), Pages: []int32{0}}
	pool.once(Step{Tokens: tokens, Spans: []Span{{Count: tokens}}, Caches: []Cache{state}}, func(r *Routine) {
		keys, gates := Rows{Data: other.Data, Width: 16, Stride: width}, Gates{Steps: steps, Betas: steps, LogRates: x.Data[:2], StepBiases: x.Data[2:4]}
		r.Recur(result("a recurrence", tokens, width).byToken(), keys, keys, x.byToken(), gates, recurrence, 0, 0)
		r.Convolve(result("a convolution", tokens, width).byToken(), x.byToken(), Convolution{Taps: 1, Weights: other.Row(0)}, 0, 0)
		r.Activate(result("a limited activation", tokens, width).byToken(), x.byToken(), other.byToken(), QuickGELU, 1)
	})
	return outcomes, nil
}
