package cpukernels

// #include "ops.h"
import "C"

import (
	"math"
	"unsafe"
)

// Rows are activations: Count rows of Width floats, Stride floats apart.
type Rows struct {
	Data                 []float32
	Count, Width, Stride int
}

// Row returns row i.
func (r Rows) Row(i int) []float32 { return r.Data[i*r.Stride:][:r.Width] }

func (r Rows) empty() bool { return r.Count == 0 || r.Width == 0 }

func (r Rows) shape() C.ck_shape {
	return C.ck_shape{count: C.int(r.Count), width: C.int(r.Width), stride: C.int(r.Stride)}
}

// first returns the address of r, having checked that it holds count rows of width floats.
func (r Rows) first(count, width int) *C.float {
	if count == 0 || width == 0 {
		return nil
	}
	require(r.Stride >= width && len(r.Data) >= (count-1)*r.Stride+width, "rows are shorter than their shape")
	return floats(r.Data)
}

// like is first for an operand of y's shape. Rows without data stand for none.
func (r Rows) like(y Rows) *C.float {
	if r.Data == nil {
		return nil
	}
	return r.first(y.Count, y.Width)
}

func (r Rows) requireIndices(indices []int32) {
	for _, i := range indices {
		require(i >= 0 && int(i) < r.Count, "no such row")
	}
}

// MatMul sets y to x·Wᵀ + bias. With pick, row i of y comes from row pick[i] of x.
func (p *Pool) MatMul(y, x Rows, m *Matrix, pick []int32) {
	require(y.Width == int(m.c.outputs) && x.Width >= m.width, "the rows do not fit the matrix")
	require(pick == nil && x.Count == y.Count || len(pick) == y.Count, "the row counts differ")
	if y.empty() {
		return
	}
	x.requireIndices(pick)
	if need := y.Count*int(C.ck_prepared_stride(p.kernels, &m.c)) + cacheLine; len(p.prepared) < need {
		p.prepared = make([]byte, max(need, 2*len(p.prepared)))
	}
	aligned := &p.prepared[-uintptr(unsafe.Pointer(&p.prepared[0]))%cacheLine]
	C.ck_matmul(p.threads, p.kernels, &m.c, y.first(y.Count, roundUp(y.Width, PanelWidth)), y.shape(),
		x.first(x.Count, x.Width), x.shape(), ints(pick), unsafe.Pointer(aligned), flag(p.streamsPastCaches()))
}

// Lookup sets row i of y to row ids[i]−firstID of m, or to zero where m has no such row.
func (p *Pool) Lookup(y Rows, m *Matrix, ids []int32, firstID int) {
	require(y.Width == m.width && len(ids) == y.Count, "the rows do not fit the table")
	if !y.empty() {
		C.ck_lookup(p.threads, p.kernels, &m.c, y.first(y.Count, y.Width), y.shape(), ints(ids), C.int(firstID))
	}
}

// Norm describes a LayerNorm or an RMSNorm.
type Norm struct {
	// Unit is the number of features that are normalised together; Weight and Bias are empty or that long.
	Unit         int
	Weight, Bias []float32
	Centered     bool
	Eps          float32
	// Totals, if set, are the Moments of longer rows, of WholeWidth features, of which x is a part.
	Totals     []float32
	WholeWidth int
}

// Moments writes the sum and the sum of squares of each row to totals.
func (p *Pool) Moments(totals []float32, x Rows) {
	clear(totals[:2*x.Count])
	if !x.empty() {
		C.ck_moments(p.kernels, floats(totals), x.first(x.Count, x.Width), x.shape())
	}
}

// Normalize sets y to the norm of x.
func (p *Pool) Normalize(y, x Rows, n Norm) {
	if y.empty() {
		return
	}
	fits := func(s []float32, length int) bool { return len(s) == 0 || len(s) == length }
	require(y.Width%n.Unit == 0 && fits(n.Weight, n.Unit) && fits(n.Bias, n.Unit) && fits(n.Totals, 2*y.Count), "the norm does not fit the rows")
	norm := C.ck_norm{unit: C.int(n.Unit), centered: flag(n.Centered), eps: C.float(n.Eps), whole_width: C.int(n.WholeWidth)}
	C.ck_normalize(p.threads, p.kernels, norm, y.first(y.Count, y.Width), y.shape(), x.first(y.Count, y.Width), C.int(x.Stride),
		floats(n.Weight), floats(n.Bias), floats(n.Totals))
}

// Rotate sets y, which is not x, to x with the first 2·pairs features of each head turned. For each
// row, angles has the cosines and then the sines of the pairs.
func (p *Pool) Rotate(y, x Rows, angles []float32, headSize, pairs int, interleaved bool) {
	if y.empty() {
		return
	}
	require(y.Width%headSize == 0 && 2*pairs <= headSize, "the rotation does not fit the rows")
	C.ck_rotate(p.threads, p.kernels, y.first(y.Count, y.Width), y.shape(), x.first(y.Count, y.Width), C.int(x.Stride),
		floats(angles[:2*pairs*y.Count]), C.int(headSize), C.int(pairs), flag(interleaved))
}

// An Activation is an element-wise function.
type Activation int

// The activations.
const (
	SiLU        Activation = C.CK_SILU
	GELU        Activation = C.CK_GELU
	GELUTanh    Activation = C.CK_GELU_TANH
	QuickGELU   Activation = C.CK_QUICK_GELU
	ReLU        Activation = C.CK_RELU
	ReLUSquared Activation = C.CK_RELU_SQUARED
	Tanh        Activation = C.CK_TANH
	Sigmoid     Activation = C.CK_SIGMOID
	Identity    Activation = C.CK_IDENTITY
)

// Activate sets y to fn(x)·times. The zero Rows leave times out.
func (p *Pool) Activate(y, x, times Rows, fn Activation) {
	if !y.empty() {
		C.ck_activate(p.threads, p.kernels, C.int(fn), y.first(y.Count, y.Width), y.shape(),
			x.first(y.Count, y.Width), C.int(x.Stride), times.like(y), C.int(times.Stride))
	}
}

// Add sets y to base + by·x. The zero Rows leave base out.
func (p *Pool) Add(y, base, x Rows, by float32) {
	if !y.empty() {
		C.ck_add(p.threads, p.kernels, y.first(y.Count, y.Width), y.shape(), base.like(y), C.int(base.Stride),
			x.first(y.Count, y.Width), C.int(x.Stride), C.float(by))
	}
}

// AddToRows adds weights[i] times row i of x to row rows[i] of y. No row may be named twice.
func (p *Pool) AddToRows(y Rows, rows []int32, x Rows, weights []float32) {
	if !x.empty() {
		y.requireIndices(rows[:x.Count])
		C.ck_add_to_rows(p.threads, p.kernels, y.first(y.Count, x.Width), C.int(y.Stride), ints(rows),
			x.first(x.Count, x.Width), x.shape(), floats(weights[:x.Count]))
	}
}

// Clamp sets y to x limited to ±limit.
func (p *Pool) Clamp(y, x Rows, limit float32) {
	if !y.empty() {
		C.ck_clamp(p.threads, p.kernels, y.first(y.Count, y.Width), y.shape(), x.first(y.Count, y.Width), C.int(x.Stride), C.float(limit))
	}
}

// LogSumExp returns the largest of x and log Σ exp(x). A NaN in x makes the second a NaN.
func (p *Pool) LogSumExp(x []float32) (largest float32, logSum float64) {
	peak := C.ck_max_of(p.kernels, floats(x), C.int(len(x)))
	sum := C.ck_sum_exp(p.kernels, floats(x), C.int(len(x)), peak)
	return float32(peak), float64(peak) + math.Log(float64(sum))
}
