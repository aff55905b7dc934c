package code_test

import (
	"testing"

	"github.com/cleave/cleave/internal/run/code"
)

func TestAStepFollowsTheMachineAndTheModel(t *testing.T) {
	const gigabyte = 1 << 30
	sparse := map[string]any{"model_type": "mixtral", "num_local_experts": 128, "num_experts_per_tok": 8, "num_hidden_layers": 2}
	wordy := map[string]any{"vocab_size": 262144}
	for name, c := range map[string]struct {
		model   map[string]any
		machine code.Machine
		want    code.Limits
	}{
		"two cores":                     {nil, code.Machine{Threads: 2, Spare: gigabyte, MaxTokens: 2048}, code.Limits{Tokens: 256, Logits: 256}},
		"48 cores":                      {nil, code.Machine{Threads: 48, Spare: gigabyte, MaxTokens: 2048}, code.Limits{Tokens: 512, Logits: 512}},
		"64 rows for each expert":       {sparse, code.Machine{Threads: 2, Spare: gigabyte, MaxTokens: 2048}, code.Limits{Tokens: 1024, Logits: 1024}},
		"experts on a limited device":   {sparse, code.Machine{Threads: 2, Spare: gigabyte, MaxTokens: 256}, code.Limits{Tokens: 256, Logits: 256}},
		"experts with no memory":        {sparse, code.Machine{Threads: 2, MaxTokens: 2048}, code.Limits{Tokens: 256, Logits: 16}},
		"a large vocabulary":            {wordy, code.Machine{Threads: 2, Spare: 16 * gigabyte, MaxTokens: 2048}, code.Limits{Tokens: 256, Logits: 256}},
		"that in a 32nd of 2 gigabytes": {wordy, code.Machine{Threads: 2, Spare: 2 * gigabyte, MaxTokens: 2048}, code.Limits{Tokens: 256, Logits: 63}},
	} {
		if got := lower(t, c.model, "bf16", 1, 0, nil).Limits(c.machine); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
