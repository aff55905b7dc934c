package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/testkit/testcuda"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

// A rig is a device, and numbers to give it.
type rig struct {
	*device
	*rand.Rand
	t *testing.T
}

func newRig(t *testing.T, files sources, options Options) rig {
	runtime.LockOSThread()
	gpu := must(open(0, files))
	options.Pool = must(cpukernels.New(cpukernels.Options{}))
	d := must(gpu.Device(options)).(*device)
	t.Cleanup(func() {
		d.Close()
		gpu.Close()
		options.Pool.Close()
	})
	return rig{d, rand.New(rand.NewPCG(1, 2)), t}
}

// number is exact in every float format.
func (r rig) number() float32 { return float32(r.IntN(255)-127) / 128 }

// rows fill their block, so that the test driver sees any access beyond them.
func (r rig) rows(count, width int) backend.Rows {
	x := backend.Rows{Block: must(r.Allocate(count*width, true)), Count: count, Width: width, Stride: width}
	r.t.Cleanup(x.Block.Free)
	for i := range x.Block.Host {
		x.Block.Host[i] = r.number()
	}
	r.Send(x)
	return x
}

func (r rig) require(y backend.Rows, tolerance float64, want func(row, column int) float64) {
	r.t.Helper()
	if err := r.Fetch(y); err != nil {
		r.t.Fatal(err)
	}
	for row := range y.Count {
		for column, got := range y.OnHost().Row(row) {
			if !(math.Abs(float64(got)-want(row, column)) <= tolerance) {
				r.t.Fatalf("[%d, %d] of %d rows is %v, want %v", row, column, y.Count, got, want(row, column))
			}
		}
	}
}

// matrix returns weights that their format holds exactly, and the value at an output and an input.
func (r rig) matrix(layout cpukernels.Layout) (backend.Matrix, func(output, input int) float64, []float32) {
	columns := layout.FirstInput + layout.Inputs
	source, values := cpukernels.Source{Rows: layout.Outputs, RowStride: columns, ColumnStride: 1}, make([]float32, layout.Outputs*columns)
	codes := map[cpukernels.Format]int{cpukernels.Int8: 256, cpukernels.Int4: 16}[layout.Format]
	scales := map[bool]int{false: 4096, true: 64}[layout.ShortGrids]
	for i := range values {
		if values[i] = r.number(); codes == 0 {
			continue
		}
		if i%columns%layout.Group == 0 {
			source.Scales, source.Zeros = append(source.Scales, float32(1+r.IntN(scales-1))/float32(scales*codes)), append(source.Zeros, uint8(r.IntN(codes)))
		}
		source.Data = append(source.Data, uint8(r.IntN(codes)))
		values[i] = (float32(source.Data[i]) - float32(source.Zeros[len(source.Zeros)-1])) * source.Scales[len(source.Scales)-1]
	}
	if source.Format = layout.Format; codes == 0 {
		source.Format, source.Data = cpukernels.F32, bytesOf(values)
	}
	if layout.Format == cpukernels.FP8 || layout.Format == cpukernels.FP4 {
		source, values = testweights.Minifloats(r.Rand, layout.Format, layout.Outputs, columns, layout.Group)
	}
	w := cpukernels.Weights{Layout: layout, Sources: []cpukernels.Source{source}, Columns: columns, Bias: r.rows(1, layout.Outputs).Block.Host}
	m := must(r.Pack([]cpukernels.Layout{layout}, func(int) (cpukernels.Weights, error) { return w, nil }))[0]
	r.t.Cleanup(m.Free)
	return m, func(output, input int) float64 { return float64(values[output*columns+layout.FirstInput+input]) }, w.Bias
}

func TestProductsAndLookups(t *testing.T) {
	testcuda.Use(t)
	defer func(bytes int) { mostExpandedBytes = bytes }(mostExpandedBytes)
	mostExpandedBytes = 40 << 10 // so that cuBLAS gets a matrix in parts
	shapes := []cpukernels.Layout{
		{Outputs: 130, Inputs: 64, Group: 32}, {Outputs: 33, FirstInput: 171, Inputs: 203, Group: 128},
		{Outputs: 5, Inputs: 2304, Group: 256}, {Outputs: 64, Inputs: 1, Group: 64}, {Outputs: 3, Inputs: 0, Group: 64},
	}
	for kind, variant := range variants {
		for _, cublas := range []bool{false, true} {
			t.Run(fmt.Sprint(variant, " cuBLAS ", cublas), func(t *testing.T) {
				if !cublas {
					t.Setenv(cublasVariable, "off")
				}
				r := newRig(t, must(embeddedSources()), Options{FP32: true})
				for _, layout := range shapes {
					layout.Format, layout.ShortGrids = kind.Format, kind.ShortGrids
					r.checkMatrix(layout)
				}
			})
		}
	}
}

func (r rig) checkMatrix(layout cpukernels.Layout) {
	m, weight, bias := r.matrix(layout)
	for _, count := range []int{1, 6, 17, 67} {
		x, pick := r.rows(count, layout.Inputs), []int32(nil)
		from := func(row int) int { return row }
		if count == 6 {
			pick, from = []int32{5, 4, 3, 2, 1, 0}, func(row int) int { return 5 - row }
		}
		y := r.rows(count, layout.Outputs)
		r.multiply(y, x, m, pick)
		r.require(y, 1e-4, func(row, output int) float64 {
			sum := float64(bias[output])
			for input, value := range x.OnHost().Row(from(row)) {
				sum += float64(value) * weight(output, input)
			}
			return sum
		})
	}
	y, outputs := r.rows(4, layout.Inputs), []int{2, -1, layout.Outputs - 1, layout.Outputs}
	r.lookup(y, m, []int32{12, 9, int32(layout.Outputs) + 9, int32(layout.Outputs) + 10}, 10)
	r.require(y, 0, func(row, input int) float64 {
		if row%2 == 1 {
			return 0
		}
		return weight(outputs[row], input)
	})
}

func TestLargeMatricesShareAnAllocationUntilTheLastIsFreed(t *testing.T) {
	testcuda.Use(t)
	r := newRig(t, must(embeddedSources()), Options{})
	layout := cpukernels.Layout{Format: cpukernels.F32, Outputs: 600, Inputs: 500}
	matrices := must(r.Pack([]cpukernels.Layout{layout, layout, layout}, func(i int) (cpukernels.Weights, error) {
		constant := cpukernels.Source{Format: cpukernels.F32, Data: bytesOf([]float32{float32(i)}), Rows: layout.Outputs}
		return cpukernels.Weights{Layout: layout, Sources: []cpukernels.Source{constant}, Columns: layout.Inputs}, nil
	}))
	if slab := matrices[0].(*matrix).slab; slab.matrices != 3 {
		t.Errorf("%d matrices share a slab", slab.matrices)
	}
	for i, m := range matrices {
		y := r.rows(2, layout.Inputs)
		r.lookup(y, m, []int32{0, 599}, 0)
		r.require(y, 0, func(int, int) float64 { return float64(i) })
		m.Free()
	}
}

func TestAttentionOverManyPages(t *testing.T) {
	testcuda.Use(t)
	for name, a := range map[string]cpukernels.Attention{
		"groups cut between ranks": {Format: cpukernels.F16, HeadSize: 80, FirstHead: 1, Heads: 3, Group: 2, Scale: 0.3},
		"a window and slopes":      {Format: cpukernels.F32, HeadSize: 7, Heads: 2, Group: 1, Scale: 1, Window: 100, Slopes: []float32{0.5, 0.01}},
		"a large head, capped":     {Format: cpukernels.F16, HeadSize: 256, Heads: 1, Group: 1, Scale: 0.5, SoftCap: 3, Window: 300},
		"the largest latent":       {Format: cpukernels.F16, HeadSize: 512, Rest: 128, Heads: 1, Group: 1, Scale: 0.2, Window: 70},
	} {
		for _, deterministic := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", deterministic), func(t *testing.T) {
				newRig(t, must(embeddedSources()), Options{Deterministic: deterministic}).checkAttention(&a, 250, 1, 19, 256, 1, 2)
			})
		}
	}
}

// attendRows takes the result, queries, keys, values and the two rests.
func (r rig) attendRows(a *cpukernels.Attention, offset int, operands ...backend.Rows) {
	m, v := &backend.Memory{Listing: &code.Listing{}}, []code.Value{}
	for i, x := range operands {
		m.Blocks, m.Listing.Buffers = append(m.Blocks, x.Block), append(m.Listing.Buffers, code.Buffer{Stride: x.Stride})
		v = append(v, code.Value{Buffer: i + 1, Width: x.Width})
	}
	r.attend(code.Attend{Y: v[0], Q: v[1], K: v[2], V: v[3], QueryRests: v[4], KeyRests: v[5], Attention: a, Cache: code.CachePlace{Offset: offset}}, m, operands[0].Count)
}

// checkAttention feeds one sequence in steps of the given sizes. Its pages lie in reverse, behind another layer's part.
func (r rig) checkAttention(a *cpukernels.Attention, steps ...int) {
	const pages, otherLayer = 9, 128
	if err := r.ReserveCache(pages, otherLayer+a.PageBytes()); err != nil {
		r.t.Fatal(err)
	}
	kvHead := func(head int) int { return (a.FirstHead+head)/a.Group - a.FirstHead/a.Group }
	var keys, values [][]float32
	for _, count := range steps {
		position, width, kvWidth := len(keys), a.Heads*a.HeadSize, (kvHead(a.Heads-1)+1)*a.HeadSize
		y, q, k, v := r.rows(count, width), r.rows(count, width), r.rows(count, kvWidth), r.rows(count, kvWidth)
		queryRests, keyRests := r.rows(count, a.Rest), r.rows(count, a.Rest)
		if a.Rest > 0 {
			v = k
		}
		for row := range count {
			keys, values = append(keys, slices.Concat(k.OnHost().Row(row), keyRests.OnHost().Row(row))), append(values, v.OnHost().Row(row))
		}
		r.Begin(&backend.Step{Runs: []backend.Run{{Position: int32(position), Count: int32(count), Pages: 1}}, Pages: [][]int32{{0, 8, 7, 6, 5, 4, 3, 2, 1, 0}}})
		r.attendRows(a, otherLayer, y, q, k, v, queryRests, keyRests)
		var want []float64
		r.require(y, 1e-5, func(row, column int) float64 {
			if head := column / a.HeadSize; column%a.HeadSize == 0 {
				want = attended(a, head, slices.Concat(q.OnHost().Row(row)[column:][:a.HeadSize], queryRests.OnHost().Row(row)), keys[:position+row+1], values, kvHead(head)*a.HeadSize)
			}
			return want[column%a.HeadSize]
		})
	}
}

func attended(a *cpukernels.Attention, head int, query []float32, keys, values [][]float32, offset int) []float64 {
	output, total := make([]float64, a.HeadSize), 0.0
	for position, key := range keys {
		distance, score := len(keys)-1-position, 0.0
		if a.Window > 0 && distance >= a.Window {
			continue
		}
		for i := range query {
			score += float64(query[i]) * float64(key[offset+i]) * float64(a.Scale)
		}
		if a.SoftCap != 0 {
			score = math.Tanh(score/float64(a.SoftCap)) * float64(a.SoftCap)
		}
		if a.Slopes != nil {
			score -= float64(a.Slopes[head]) * float64(distance)
		}
		weight := math.Exp(score)
		for i := range output {
			output[i] += weight * float64(values[position][offset+i])
		}
		total += weight
	}
	for i := range output {
		output[i] /= total
	}
	return output
}

func TestActivations(t *testing.T) {
	testcuda.Use(t)
	r := newRig(t, must(embeddedSources()), Options{})
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	for fn, want := range map[cpukernels.Activation]func(float64) float64{
		cpukernels.SiLU:        func(x float64) float64 { return x * sigmoid(x) },
		cpukernels.GELU:        func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 },
		cpukernels.GELUTanh:    func(x float64) float64 { return x * sigmoid(2*math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)) },
		cpukernels.QuickGELU:   func(x float64) float64 { return x * sigmoid(1.702*x) },
		cpukernels.ReLU:        func(x float64) float64 { return max(x, 0) },
		cpukernels.ReLUSquared: func(x float64) float64 { return x * max(x, 0) },
		cpukernels.Identity:    func(x float64) float64 { return x },
		cpukernels.Tanh:        math.Tanh, cpukernels.Sigmoid: sigmoid,
	} {
		y, x, times := r.rows(2, 300), r.rows(2, 300), r.rows(2, 300)
		r.elementwise("activate", y, x, times, 0, fn)
		r.require(y, 1e-6, func(row, i int) float64 {
			return want(float64(x.OnHost().Row(row)[i])) * float64(times.OnHost().Row(row)[i])
		})
	}
}

func TestTheTestDriverCatchesPlantedFaults(t *testing.T) {
	testcuda.UseTestDriver(t)
	for _, c := range []struct{ file, right, wrong, fault string }{
		{"common.cuh", "__syncthreads();\n", "", "normalize: a barrier"},
		{"common.cuh", "__syncthreads(); // the next", "// the next", "normalize: a barrier is missing"},
		{"common.cuh", "__syncthreads();\n", "if (threadIdx.x < 64) __syncthreads();\n", "normalize: "},
		{"common.cuh", "sums[THREADS / WARP]", "sums[THREADS / WARP - 1]", "normalize: an index is out of bounds"},
		{"rows.cuh", "i < n;", "i <= n;", "normalize: a read is out of bounds"},
		{"rows.cuh", "a.unit + i] = y", "a.unit + i - 1] = y", "normalize: a write is out of bounds"},
		{"rows.cuh", "sum += x[i]", "sum += ((const float2 *)(x + i))->x", "normalize: an address is misaligned"},
		{"attention.cuh", "__syncwarp();\n", "", "attend_f32: a barrier"},
		{"attention.cuh", "__syncwarp(); // the next", "// the next", "attend_f32: a barrier is missing"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			files := must(embeddedSources())
			files[c.file] = strings.Replace(files[c.file], c.right, c.wrong, 1)
			files["products.cuh"] = "" // which takes longest to compile
			r := newRig(t, files, Options{Deterministic: true})
			y, x := r.rows(2, 300), r.rows(2, 300)
			r.normalize(y, x, backend.Rows{}, backend.Rows{}, backend.Rows{}, code.Normalize{Unit: 300, Centered: true})
			a := cpukernels.Attention{HeadSize: 4, Heads: 1, Group: 1}
			_ = r.ReserveCache(5, a.PageBytes()) // it cannot fail
			r.Begin(&backend.Step{Runs: []backend.Run{{Position: 300, Count: 2}}, Pages: [][]int32{{0, 1, 2, 3, 4}}})
			y.Width, x.Width = 4, 4
			r.attendRows(&a, 0, y, x, x, x, x, x)
			if err := r.Fetch(y); err == nil || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("with %q for %q: %v", c.wrong, c.right, err)
			}
		})
	}
}

func TestRanksTakeVisibleGPUsInTurn(t *testing.T) {
	testcuda.UseTestDriver(t)
	runtime.LockOSThread()
	for visible, want := range map[string]string{"0,1": "ABA", "1,0": "BAB", "1": "BBB"} {
		t.Setenv("CUDA_VISIBLE_DEVICES", visible)
		for rank, letter := range want {
			gpu := must(Open(rank))
			if err := gpu.Close(); err != nil || gpu.Name != "Test card "+string(letter) {
				t.Errorf("rank %d of cards %s has %v: %v", rank, visible, gpu.Card, err)
			}
		}
	}
}
