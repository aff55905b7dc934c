package cleave_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// These tests show that each case's rules are tight enough to see a fault.

func TestConformanceRejectsThreeBits(t *testing.T) {
	forEachConformanceCase(t, func(t *testing.T, dir string) {
		all := readTensors(t, dir)
		for _, m := range quantizedMatrices(t, dir, "int4") {
			if m.bits != 4 {
				continue
			}
			coarse := m.rounded(3)
			if ratio := m.errorOf(coarse); ratio <= mostWeightError {
				t.Errorf("%s passes with %.2f times plain rounding's error", m.name, ratio)
			}
			data, err := binary.Append(nil, binary.LittleEndian, coarse)
			must(t, err)
			all[m.name] = checkpoint.Tensor{Name: m.name, DType: checkpoint.F32, Shape: all[m.name].Shape, Data: data}
		}
		want, int4 := testmodel.ReadAnswers(t, dir), readInt4Answers(t, dir)
		got := scoreOnce(t, all.save(t, dir), cleave.Options{DType: "fp32", Ranks: 1, Threads: 1}, want.IDs)
		if off := int4.errorOf(got, want); off <= int4.MaxRMSError {
			t.Errorf("the model passes with an error of %v, within %v", off, int4.MaxRMSError)
		}
	})
}

func TestConformanceRejectsAConstantOutput(t *testing.T) {
	forEachConformanceCase(t, func(t *testing.T, dir string) {
		want, int4 := testmodel.ReadAnswers(t, dir), readInt4Answers(t, dir)
		for _, constant := range int4.Logprobs[0] {
			if off := int4.errorOf(slices.Repeat([]float32{constant}, len(want.Logprobs)), want); off <= int4.MaxRMSError {
				t.Errorf("%v passes with an error of %v, within %v", constant, off, int4.MaxRMSError)
			}
		}
	})
}

func TestConformanceSparesOutliersOnlyWithARouter(t *testing.T) {
	forEachConformanceCase(t, func(t *testing.T, dir string) {
		want, spared := testmodel.ReadAnswers(t, dir), 0
		for name := range readTensors(t, dir) {
			if strings.Contains(name, ".experts.") {
				spared = 5
			}
		}
		got := slices.Clone(want.Logprobs)
		for i := range spared + 1 {
			got[i]++
			if seen := want.RMS(got, want.Logprobs) > 0; seen != (i == spared) {
				t.Errorf("%d wrong positions are seen: %v", i+1, seen)
			}
		}
	})
}
