package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestEachRowHoldsTheReferencesLogProbability(t *testing.T) {
	const dir = "../../testdata/conformance/models/llama-gqa"
	want, out := testmodel.ReadAnswers(t, dir), new(bytes.Buffer)
	texts, _ := json.Marshal([][]int{want.IDs})
	if err := run(t.Context(), dir, cleave.Options{DType: "fp32"}, bytes.NewReader(texts), out); err != nil {
		t.Fatal(err)
	}
	row, got := make([]float32, out.Len()/4/len(want.Logprobs)), []float32(nil)
	for _, id := range want.IDs[1:] {
		if err := binary.Read(out, binary.LittleEndian, row); err != nil {
			t.Fatal(err)
		}
		got = append(got, row[id])
	}
	if off := testmodel.MaxError(got, want.Logprobs); off > 1e-3 {
		t.Errorf("off by up to %v", off)
	}
}
