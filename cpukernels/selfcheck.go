package cpukernels

import (
	"cmp"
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
	// tolerance is a share of the largest value.
	tolerance float64
	// alone, if set, are the last values as they come from a step of one token.
	alone []float32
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
		limit := w.tolerance * float64(max(slices.Max(w.values), -slices.Min(w.values)))
		for j, value := range got[i].values {
			if !(math.Abs(float64(value-w.values[j])) <= limit) {
				return fmt.Errorf("%s gives %g where portable C gives %g", w.name, value, w.values[j])
			}
		}
		if alone := got[i].alone; !slices.Equal(alone, got[i].values[len(w.values)-len(alone):]) {
			return fmt.Errorf("%s has other bits for one row than for many", w.name)
		}
	}
	return nil
}

// randomRows are multiples of 1/64, which bf16 holds exactly.
func randomRows(random *rand.Rand, count int) Rows {
	const width = trialWidth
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

// randomCodes are a panel of a format that is packed only from codes.
func randomCodes(random *rand.Rand, format Format) Weights {
	const width = trialWidth
	layout := Layout{Format: format, Outputs: PanelWidth, Inputs: width, Group: 32, Block: 32}
	if format == Nested6 {
		layout.Block = 16
	}
	scales, factors := slices.Repeat([]float32{0.5}, PanelWidth*width/layout.Group), make([]int8, PanelWidth*width/layout.Block)
	for i := range factors {
		factors[i] = int8(random.Uint32())
	}
	source := Source{Format: format, Rows: PanelWidth, RowStride: width, ColumnStride: 1, Scales: scales, Offsets: scales, ScaleFactors: factors, OffsetFactors: factors}
	mask := cmp.Or(map[Format]uint8{FP8: 0xbf, Nested5: 31, Nested6: 63}[format], 15)
	for range PanelWidth * width {
		source.Data = append(source.Data, uint8(random.Uint32())&mask)
	}
	for i := 0; format == Int4 && i < len(scales); i++ {
		scales[i], source.Zeros = float32(1+random.IntN(32))/32, append(source.Zeros, uint8(random.IntN(16)))
	}
	return Weights{Layout: layout, Sources: []Source{source}, Columns: width}
}

// A trial runs every tile and every row operation of a set once.
type trial struct {
	pool     *Pool
	arena    *Arena
	random   *rand.Rand
	x, other Rows
	outcomes []outcome
}

const (
	// trialRows make a matrix unit's tile of two registers and one of one, and fewRows the tallest vector tile.
	trialRows, fewRows        = 33, 6
	trialWidth, trialHeadSize = 160, 80
)

func exercise(set *kernelSet) ([]outcome, error) {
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
	t := trial{pool: pool, arena: arena, random: random, x: randomRows(random, trialRows), other: randomRows(random, trialRows)}
	if err := t.products(); err != nil {
		return nil, err
	}
	t.attention()
	t.rowOperations()
	return t.outcomes, nil
}

func (t *trial) result(name string, count, width int) Rows {
	y := Rows{make([]float32, count*width), count, width, width}
	t.outcomes = append(t.outcomes, outcome{name: name, values: y.Data, tolerance: 1e-5})
	return y
}

func (t *trial) latest() *outcome { return &t.outcomes[len(t.outcomes)-1] }

func (t *trial) products() error {
	// The weights lie on the 4-bit grid, so every set has to find the same codes.
	onGrid := randomRows(t.random, PanelWidth)
	for i := range onGrid.Data {
		onGrid.Data[i] = []float32{-7, 8, float32(t.random.IntN(16) - 7)}[min(i%16, 2)] / 4
	}
	// These are of many sizes, so that their sums are rounded and the order of adding shows.
	scattered := randomRows(t.random, PanelWidth)
	for i := range scattered.Data {
		scattered.Data[i] /= float32(int(1) << t.random.IntN(10))
	}
	floats := func(format Format, rows Rows) Weights {
		layout := Layout{Format: format, Outputs: PanelWidth, Inputs: trialWidth, Group: 64}
		return Weights{Layout: layout, Sources: []Source{floatSource(rows)}, Columns: trialWidth}
	}
	short := randomCodes(t.random, Int4)
	short.ShortGrids = true
	for _, matrix := range []struct {
		name    string
		weights Weights
	}{
		{"fp32", floats(F32, scattered)}, {"fp16", floats(F16, scattered)}, {"bf16", floats(BF16, scattered)},
		{"int8", floats(Int8, onGrid)}, {"int4", floats(Int4, onGrid)}, {"int4 with short grids", short},
		{"fp8", randomCodes(t.random, FP8)}, {"fp4", randomCodes(t.random, FP4)},
		{"nested 4 bits", randomCodes(t.random, Nested4)}, {"nested 5 bits", randomCodes(t.random, Nested5)},
		{"nested 6 bits", randomCodes(t.random, Nested6)}, {"a table of 4 bits", randomCodes(t.random, Table4)},
	} {
		m, err := t.pool.Pack(t.arena, matrix.weights)
		if err != nil {
			return err
		}
		for _, count := range []int{1, 2, 3, 4, 5, fewRows, trialRows} {
			t.pool.MatMul(t.result("a product in "+matrix.name, count, PanelWidth), Rows{t.x.Data, count, trialWidth, trialWidth}, m, nil)
		}
		t.latest().alone = make([]float32, PanelWidth)
		t.pool.MatMul(Rows{t.latest().alone, 1, PanelWidth, PanelWidth}, t.x, m, []int32{trialRows - 1})
	}
	return nil
}

func (t *trial) attention() {
	const tokens = trialRows / 3
	for _, format := range []Format{F32, F16, Int8} {
		a := Attention{Format: format, HeadSize: trialHeadSize, Heads: 2, Group: 2, Scale: 0.1, Slopes: []float32{0.5, 0.25}}
		cache := t.arena.Bytes(a.PageBytes())
		attend := func(y Rows, span Span) {
			t.pool.Attend(y, t.x, t.other, t.x, &a, cache, 0, Batch{Spans: []Span{span}, Pages: []int32{0}})
		}
		attend(t.result("attention", tokens, trialWidth), Span{Count: tokens})
		if format == Int8 {
			t.latest().tolerance = 1e-4 // a weight may round to the next of its 32,512 levels
		}
		last := Rows{make([]float32, tokens*trialWidth), tokens, trialWidth, trialWidth}
		attend(last, Span{Row: tokens - 1, Count: 1, Position: tokens - 1})
		t.latest().alone = last.Row(tokens - 1)
	}
}

func (t *trial) rowOperations() {
	const tokens, width = fewRows, trialWidth
	x, other, pool := t.x, t.other, t.pool
	x.Count, other.Count = tokens, tokens
	pool.Normalize(t.result("a norm", tokens, width), x, Norm{Unit: width, Weight: other.Row(0), Bias: other.Row(1), Centered: true})
	pool.Rotate(t.result("a rotation", tokens, width), x, other.Data, trialHeadSize, 36, false)
	pool.Add(t.result("a sum", tokens, width), x, other, 2)
	for fn := SiLU; fn <= Identity; fn++ {
		pool.Activate(t.result("an activation", 1, width), x, other, fn)
	}
	recurrence, steps := Recurrence{Heads: 2, Group: 1, KeySize: 8, ValueSize: trialHeadSize}, Rows{Data: other.Data, Width: 2, Stride: width}
	state := Cache{Memory: t.arena.Bytes(recurrence.PageBytes()), Pages: []int32{0}}
	pool.once(Step{Tokens: tokens, Spans: []Span{{Count: tokens}}, Caches: []Cache{state}}, func(r *Routine) {
		keys, gates := Rows{Data: other.Data, Width: 16, Stride: width}, Gates{Steps: steps, Betas: steps, LogRates: x.Data[:2], StepBiases: x.Data[2:4]}
		r.Recur(t.result("a recurrence", tokens, width).byToken(), keys, keys, x.byToken(), gates, recurrence, 0, 0)
		r.Convolve(t.result("a convolution", tokens, width).byToken(), x.byToken(), Convolution{Taps: 1, Weights: other.Row(0)}, 0, 0)
		r.Activate(t.result("a limited activation", tokens, width).byToken(), x.byToken(), other.byToken(), QuickGELU, 1)
	})
}
