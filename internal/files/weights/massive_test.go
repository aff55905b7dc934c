package weights_test

import (
	"fmt"
	"slices"
	"testing"

	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

const wideHidden, wideInner = 256, 128

func deepLlama(layers int) map[string]any {
	return map[string]any{
		"model_type": "llama", "hidden_size": wideHidden, "intermediate_size": wideInner, "num_attention_heads": 4, "num_hidden_layers": layers, "vocab_size": 8,
	}
}

func TestOnlyTheMLPsOfHugeActivationsKeep8Bits(t *testing.T) {
	const layers, channel, unit = 7, 77, 5 // a thirtieth of the weights is two last layers of an MLP
	dir := testweights.Model(t, deepLlama(layers), func(tensors map[string]testweights.Tensor) {
		for layer, boosts := range [layers][2]float32{{1, 1}, {6, 60}, {1, 60}, {6, 1}, {5, 50}, {4, 40}, {1, 1}} {
			name := func(module string) []float32 {
				return tensors[fmt.Sprintf("model.layers.%d.%s.weight", layer, module)].Values
			}
			name("input_layernorm")[channel] = 1e-3
			name("mlp.down_proj")[channel*wideInner+unit] = boosts[1] / 11
			for i := range wideHidden {
				name("mlp.gate_proj")[unit*wideHidden+i] *= boosts[0]
				name("mlp.up_proj")[unit*wideHidden+i] *= boosts[0]
			}
		}
	})
	model := open(t, dir, "int4", 0)
	var protected []int
	for layer := range layers {
		if model.Layout(matrix(model, fmt.Sprintf("%d.mlp.down_proj", layer))).Format == ck.Int8 {
			protected = append(protected, layer)
		}
	}
	if !slices.Equal(protected, []int{1, 4}) {
		t.Errorf("layers %v keep 8 bits", protected)
	}
}

func TestAnInputThatOneMatrixAnswersWithSmallWeightsCountsForMoreInAll(t *testing.T) {
	const input = 9
	dir := testweights.Model(t, deepLlama(1), func(tensors map[string]testweights.Tensor) {
		scales := tensors["model.layers.0.input_layernorm.weight"].Values
		copy(scales, slices.Repeat([]float32{1}, wideHidden))
		for row := range wideHidden {
			tensors["model.layers.0.self_attn.v_proj.weight"].Values[row*wideHidden+input] /= 5
		}
	})
	for dtype, counts := range map[string]bool{"int4": true, "int8": false} {
		model := open(t, dir, dtype, 0)
		w, err := model.Weights(matrix(model, "q_proj"))
		if err != nil {
			t.Fatal(err)
		}
		for i, importance := range w.Importance {
			if large := counts && i == input; large && (importance < 400 || importance > 1000) || !large && importance != 1 {
				t.Errorf("%s: input %d has an importance of %v", dtype, i, importance)
			}
		}
	}
}
