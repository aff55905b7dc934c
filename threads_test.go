package cleave_test

import (
	"reflect"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/run/engine"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

func TestThreadsChangeNoBitAtALongContext(t *testing.T) {
	dir := testweights.Model(t, map[string]any{
		"model_type": "qwen3_moe", "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 5000,
		"num_hidden_layers": 2, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "max_position_embeddings": 4096,
	})
	prompt, seed := cleave.Prompt{IDs: make([]int, 3060)}, uint64(1)
	for i := range prompt.IDs {
		prompt.IDs[i] = i * i % 4999
	}
	// Decoding passes into a new split of the keys, and the beams sample on several threads.
	decodings := []cleave.Decoding{
		{MaxNewTokens: 16, DoSample: true, Temperature: 1, TopP: 0.9, Seed: &seed},
		{MaxNewTokens: 4, DoSample: true, Temperature: 1, TopK: 9, Seed: &seed, NumBeams: 3},
	}
	run := func(options cleave.Options, projection *engine.Projection) (all []cleave.Completion) {
		model := open(t, dir, options)
		defer model.Close()
		for _, decoding := range decodings {
			completion, err := model.Generate(engine.WithProjection(t.Context(), projection), prompt, decoding)
			must(t, err)
			all = append(all, completion)
		}
		return all
	}
	for _, options := range []cleave.Options{{DType: "int4", Ranks: 1}, {DType: "fp32", Ranks: 2}} {
		options.Threads = 1
		want := run(options, nil)
		if !reflect.DeepEqual(run(options, &engine.Projection{Threads: 43, Bandwidth: 1e9}), want) {
			t.Errorf("%s: a projection gives other bits", options.DType)
		}
		for _, options.Threads = range []int{2, 7, 48, 128} {
			if !reflect.DeepEqual(run(options, nil), want) {
				t.Errorf("%s: %d threads give other bits", options.DType, options.Threads)
			}
		}
	}
}
