package cleave_test

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
)

// mostWeightError is a multiple of plain rounding's error, which one bit less doubles.
const mostWeightError = 1.1

// defaultGroups are the inputs that share a grid, by the bits of a code.
var defaultGroups = map[int]int{4: 64, 8: 128}

// A quantizedMatrix is one that Quantize wrote as codes. Both lists have the checkpoint's layout.
type quantizedMatrix struct {
	name               string // in the checkpoint
	original, expanded []float32
	outputs, inputs    int
	bits               int
	conv1D, symmetric  bool
}

func (m quantizedMatrix) index(output, input int) int {
	if m.conv1D {
		return input*m.outputs + output
	}
	return output*m.inputs + input
}

// rounded is the original after plain round-to-nearest, on grids that span each group's range.
func (m quantizedMatrix) rounded(bits int) []float32 {
	rounded, group := make([]float32, len(m.original)), defaultGroups[m.bits]
	for output := range m.outputs {
		for from := 0; from < m.inputs; from += group {
			low, high, top, to := 0.0, 0.0, float64(int(1)<<bits-1), min(from+group, m.inputs)
			for input := from; input < to; input++ {
				w := float64(m.original[m.index(output, input)])
				low, high = min(low, w), max(high, w)
			}
			if m.symmetric {
				low, high, top = min(low, -high), max(high, -low), top-1
			}
			step := (high - low) / top
			zero := math.Round(-low / step)
			for input := from; input < to; input++ {
				at := m.index(output, input)
				rounded[at] = float32(step * (min(max(math.Round(float64(m.original[at])/step)+zero, 0), top) - zero))
			}
		}
	}
	return rounded
}

// errorOf is the distance of some weights from the original, as a multiple of plain rounding's.
func (m quantizedMatrix) errorOf(weights []float32) float64 {
	var ours, plain float64
	for i, rounded := range m.rounded(m.bits) {
		miss, plainMiss := float64(weights[i]-m.original[i]), float64(rounded-m.original[i])
		ours, plain = ours+miss*miss, plain+plainMiss*plainMiss
	}
	return math.Sqrt(ours / plain)
}

// expand reads a module's codes and grids without cleave's reader.
func (m *quantizedMatrix) expand(written tensors, module string) {
	scale := written[module+".weight_scale"]
	codes, packed := written[module+".weight_packed"]
	zeros, hasZeros := written[module+".weight_zero_point"]
	if m.symmetric, m.conv1D = !hasZeros, !packed; m.conv1D {
		codes, m.outputs, m.inputs = written[module+".weight"], m.inputs, m.outputs
	} else if codes.Shape[1] == (m.inputs+3)/4 { // a head has 8 bits beside int4 layers
		m.bits = 8
	}
	// signed returns the nth code of a run of words that lie stride apart.
	signed := func(t checkpoint.Tensor, first, stride, n int) int {
		word := binary.LittleEndian.Uint32(t.Data[4*(first+n*m.bits/32*stride):])
		return int(word>>(n*m.bits%32))&(1<<m.bits-1) - 1<<(m.bits-1)
	}
	scales := widened(scale)
	groups := len(scales) / m.outputs
	m.expanded = make([]float32, len(m.original))
	for output := range m.outputs {
		for input := range m.inputs {
			at, group := m.index(output, input), input/(m.inputs/groups)
			var level, grid int
			if m.conv1D {
				if level, grid = int(int8(codes.Data[at])), m.index(output, group); hasZeros {
					level -= int(int8(zeros.Data[grid]))
				}
			} else if level, grid = signed(codes, output*codes.Shape[1], 1, input), output*groups+group; hasZeros {
				level -= signed(zeros, group, groups, output)
			}
			m.expanded[at] = scales[grid] * float32(level)
		}
	}
}

// widened returns the elements of a dense matrix of floats.
func widened(t checkpoint.Tensor) []float32 {
	formats := map[checkpoint.DType]cpukernels.Format{checkpoint.F32: cpukernels.F32, checkpoint.BF16: cpukernels.BF16, checkpoint.F16: cpukernels.F16}
	return cpukernels.Source{Format: formats[t.DType], Data: t.Data, Rows: t.Shape[0] * t.Shape[1], RowStride: 1}.AppendColumn(nil)
}

// quantizedMatrices quantizes a checkpoint with the default grids of int4 or int8.
func quantizedMatrices(t *testing.T, dir, dtype string) (matrices []quantizedMatrix) {
	t.Helper()
	to := t.TempDir()
	must(t, cleave.Quantize(t.Context(), dir, to, cleave.Options{DType: dtype, Threads: 1, Warn: func(string) {}}))
	originals, written := readTensors(t, dir), readTensors(t, to)
	for name := range written {
		module, quantized := strings.CutSuffix(name, ".weight_scale")
		if !quantized {
			continue
		}
		m := quantizedMatrix{name: module + ".weight", bits: map[string]int{"int4": 4, "int8": 8}[dtype]}
		if _, ok := originals[m.name]; !ok { // the checkpoint leaves out the model's prefix
			_, m.name, _ = strings.Cut(m.name, ".")
		}
		original := originals[m.name]
		m.original, m.outputs, m.inputs = widened(original), original.Shape[0], original.Shape[1]
		m.expand(written, module)
		matrices = append(matrices, m)
	}
	if !slices.ContainsFunc(matrices, func(m quantizedMatrix) bool { return (m.bits == 4) == (dtype == "int4") }) {
		t.Fatal("no matrix is in", dtype)
	}
	return matrices
}

func TestConformanceOfTheQuantizer(t *testing.T) {
	forEachConformanceCase(t, func(t *testing.T, dir string) {
		for _, dtype := range []string{"int8", "int4"} {
			t.Run(dtype, func(t *testing.T) {
				for _, m := range quantizedMatrices(t, dir, dtype) {
					if ratio := m.errorOf(m.expanded); ratio > mostWeightError || math.IsNaN(ratio) {
						t.Errorf("%s has %.2f times plain rounding's error", m.name, ratio)
					}
				}
			})
		}
	})
}
