package models_test

import (
	"encoding/json"
	"math"
	"slices"
	"testing"

	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

func TestRopeFrequenciesEqualTransformers(t *testing.T) {
	var cases []struct {
		Config      json.RawMessage
		Scale       float64
		Frequencies []float32
	}
	if err := jsonfile.Read(conformance+"/rope.json", &cases); err != nil || len(cases) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, want := range cases {
		g, err := models.Build(want.Config, nil)
		if err != nil {
			t.Fatal(err)
		}
		got := opsOf[graph.Rope](g)[0]
		if math.Abs(got.Scale-want.Scale) > 1e-12 || len(got.Frequencies) != len(want.Frequencies) {
			t.Fatalf("%s: got %+v", want.Config, got)
		}
		// torch's vectorised pow now and then rounds to the float next to the nearest one.
		inexact := 0
		for i, f := range want.Frequencies {
			if f != got.Frequencies[i] {
				inexact++
			}
			if math.Abs(float64(got.Frequencies[i])/float64(f)-1) > 0x1p-22 {
				t.Errorf("%s: frequency %d is %v, want %v", want.Config, i, got.Frequencies[i], f)
			}
		}
		if inexact > len(want.Frequencies)/16 {
			t.Errorf("%s: %d of %d frequencies differ in their last bits", want.Config, inexact, len(want.Frequencies))
		}
	}
}

func TestRotaryShareOfZeroTurnsNothing(t *testing.T) {
	if ropes := opsOf[graph.Rope](build(t, "gpt_neox", `"rotary_pct": 0`)); len(ropes) != 0 {
		t.Errorf("got %d rotations, want none", len(ropes))
	}
}

func TestALiBiSlopes(t *testing.T) {
	for _, c := range []struct {
		modelType, keys string
		want            []float32
	}{
		{"bloom", `"hidden_size": 8, "n_head": 1`, []float32{0x1p-8}},
		{"bloom", `"hidden_size": 48, "n_head": 6`, []float32{0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-1, 0x1p-3}},
		{"mpt", `"d_model": 32, "n_heads": 4, "attn_config": {"alibi_bias_max": 16}`, []float32{0x1p-4, 0x1p-8, 0x1p-12, 0x1p-16}},
		// The ninth is 2^-0.5. Attention rounds and scales them.
		{"falcon", `"hidden_size": 36, "num_attention_heads": 9, "alibi": true`,
			[]float32{0x1p-1, 0x1p-2, 0x1p-3, 0x1p-4, 0x1p-5, 0x1p-6, 0x1p-7, 0x1p-8, 0.70710678}},
	} {
		if got := opsOf[graph.Attend](build(t, c.modelType, c.keys))[0]; !slices.Equal(got.Slopes, c.want) || got.CoarseSlopes != (c.modelType == "falcon") {
			t.Errorf("%s {%s}: got %+v, want the slopes %v", c.modelType, c.keys, got, c.want)
		}
	}
}
