package cpukernels_test

import (
	"fmt"
	"testing"

	"github.com/cleave/cleave"
	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// TestConformanceOfModelledSets runs whole models on the matrix units. Only this package's tests can offer a model.
func TestConformanceOfModelledSets(t *testing.T) {
	cases := map[string][]string{
		"amx":  {"models/llama-gqa", "models/gpt2", "models/mpt-gqa", "models/qwen3-moe", "recent/deepseek-v3", "recent/gpt-oss-mxfp4", "recent/gemma3"},
		"i8mm": {"models/llama-gqa"},
	}
	for set, names := range cases {
		for _, name := range names {
			dir := "../testdata/conformance/" + name
			want := testmodel.ReadAnswers(t, dir)
			for i, dtype := range []string{"bf16", "int8", "int4"} {
				t.Run(fmt.Sprint(set, "/", name, "/", dtype), func(t *testing.T) {
					ck.Offer(t, models[set])
					options := cleave.Options{Kernels: set + "-model", DType: dtype, Ranks: 1 + i, Threads: 2, Warn: func(warning string) { t.Error(warning) }}
					model, err := cleave.Open(t.Context(), dir, options)
					if err != nil {
						t.Fatal(err)
					}
					defer model.Close()
					scores, err := model.Score(t.Context(), cleave.Prompt{IDs: want.IDs})
					if err != nil {
						t.Fatal(err)
					}
					if off := want.RMS(scores.Logprobs, want.Logprobs); !(off <= want.MaxRMSError[dtype]) {
						t.Errorf("error %v over %v", off, want.MaxRMSError[dtype])
					}
				})
			}
		}
	}
}
