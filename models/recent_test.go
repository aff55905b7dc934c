package models_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

func TestRecentFamiliesBuildFromDefaults(t *testing.T) {
	// Layers of attention, recurrences and the vocabulary, as the reference's configuration classes have them.
	for modelType, want := range map[string][3]int{
		"qwen3_5_text": {8, 24, 248320}, "qwen3_5_moe_text": {10, 30, 248320}, "qwen3_next": {12, 36, 151936}, "qwen3_vl_text": {32, 0, 151936},
		"gemma2": {26, 0, 256000}, "gemma3_text": {26, 0, 262208}, "gemma4_text": {30, 0, 262144}, "gpt_oss": {36, 0, 201088},
		"deepseek_v3": {61, 0, 129280}, "kimi_k2": {61, 0, 129280}, "glm4_moe": {46, 0, 151552}, "glm4_moe_lite": {47, 0, 154880},
		"smollm3": {36, 0, 128256}, "granite": {32, 0, 32000}, "granitemoe": {32, 0, 32000}, "granitemoehybrid": {0, 32, 32000},
		"olmo3": {32, 0, 50304}, "ministral3": {34, 0, 131072}, "nemotron_h": {1, 1, 131072}, "lfm2": {32, 0, 65536},
	} {
		g := build(t, modelType, "")
		if got := [3]int{len(opsOf[graph.Attend](g)), len(opsOf[graph.Recur](g)), g.Logits().Axis.Width()}; got != want {
			t.Errorf("%s has %v, want %v", modelType, got, want)
		}
	}
}

// The example registers its own olmo2, which refuses what the built-in one takes.
func TestAProgramsFamilyReplacesOneThatCameLater(t *testing.T) {
	checkFailures(t, true, []failure{{"olmo2", `"tie_word_embeddings": true`, "tie_word_embeddings"}})
	if families := models.Families(); len(slices.Compact(slices.Clone(families))) != len(families) {
		t.Errorf("a family is listed twice: %v", families)
	}
}

func TestAWrappersHeadIsTiedAsEitherLevelOrTheCheckpointSays(t *testing.T) {
	const table, head = "language_model.model.embed_tokens.weight", "language_model.lm_head.weight"
	for _, test := range []struct {
		keys    string
		tensors []string
		want    string
	}{
		{`"text_config": {}`, nil, head},
		{`"text_config": {}`, []string{table, head}, head},
		{`"text_config": {}`, []string{table}, table},
		{`"text_config": {"tie_word_embeddings": true}`, nil, table},
		{`"text_config": {"tie_word_embeddings": true}, "tie_word_embeddings": false`, nil, head},
	} {
		if got := build(t, "mistral3", test.keys, test.tensors...).Logits().Op.(graph.Linear).Weight; got != test.want {
			t.Errorf("%s with %v: the head reads %s", test.keys, test.tensors, got)
		}
	}
}

func TestOlderSpellingsOfRecentKeys(t *testing.T) {
	for _, test := range [][3]string{
		{"nemotron_h", `"attention_head_dim": 32, "mamba_n_groups": 4, "mamba_d_conv": 3, "mamba_conv_bias": false`, `"head_dim": 32, "n_groups": 4, "conv_kernel": 3, "use_conv_bias": false`},
		{"nemotron_h", `"time_step_limit": [0.5, Infinity]`, `"mamba_dt_limit": [0.5, {"__float__": "Infinity"}]`},
		{"gemma4_text", `"enable_moe_block": true, "num_experts": 4, "top_k_experts": 2, "expert_intermediate_size": 8`, `"enable_moe_block": true, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 8`},
		{"deepseek_v3", `"num_nextn_predict_layers": 0`, `"num_mtp_layers": 0`},
		{"deepseek_v3", `"rope_interleave": null`, `"rope_interleave": false`},
		{"gemma3_text", `"rope_theta": 5, "rope_scaling": {"type": "linear", "factor": 2}`, `"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 2, "rope_theta": 5}}`},
	} {
		if older := build(t, test[0], test[1]); !reflect.DeepEqual(older, build(t, test[0], test[2])) || reflect.DeepEqual(older, build(t, test[0], "")) {
			t.Errorf("%s: {%s} is not read as {%s}", test[0], test[1], test[2])
		}
	}
}

func TestRecentRefusalsNameTheOption(t *testing.T) {
	checkFailures(t, true, []failure{
		{"qwen3_5", `"text_config": {"attn_output_gate": false}`, "text_config.attn_output_gate = false"},
		{"qwen3_5", `"text_config": {"is_causal": false}`, "text_config.is_causal"},
		{"qwen3_5_moe_text", `"norm_topk_prob": false`, "norm_topk_prob"},
		{"qwen3_next", `"num_hidden_layers": 1, "layer_types": ["sliding_attention"]`, "layer_types"},
		{"mistral3", `"text_config": {"model_type": "mistral3"}`, "text_config.model_type"},
		{"mistral3", `"text_config": {"model_type": "mistral", "layer_types": ["full_attention"]}`, "text_config.layer_types"},
		{"gemma3", `"text_config": {"model_type": "gemma3_text", "final_logit_softcapping": 30}`, "text_config.final_logit_softcapping"},
		{"gemma3_text", `"use_bidirectional_attention": true`, "use_bidirectional_attention"},
		{"gemma3_text", `"attn_logit_softcapping": 50`, "attn_logit_softcapping"},
		{"gemma4_text", `"use_bidirectional_attention": "all"`, "use_bidirectional_attention"},
		{"gemma4_text", `"per_layer_config": {"5": {"head_dim": 8}}`, "per_layer_config"},
		{"gemma4_text", `"num_hidden_layers": 2, "per_layer_config": {"1": {"intermediate_size": 8}}`, "per_layer_config"},
		{"gpt_oss", `"swiglu_alpha": 1`, "swiglu_alpha"},
		{"deepseek_v3", `"scoring_func": "softmax"`, "scoring_func"},
		{"deepseek_v3", `"topk_method": "greedy"`, "topk_method"},
		{"deepseek_v3", `"moe_layer_freq": 2`, "moe_layer_freq"},
		{"granitemoehybrid", `"position_embedding_type": "alibi"`, "position_embedding_type"},
		{"granitemoehybrid", `"mamba_d_head": 3`, "mamba_d_head"},
		{"nemotron_h", `"hybrid_override_pattern": "M?"`, "hybrid_override_pattern"},
		{"nemotron_h", `"sliding_window": 8`, "sliding_window"},
	})
}

func TestRecentMistakesNameTheKey(t *testing.T) {
	checkFailures(t, false, []failure{
		{"gemma3", ``, "text_config is missing"},
		{"gemma3_text", `"rope_parameters": {"rope_theta": 5}`, "rope_parameters"},
		{"gemma4_text", `"num_hidden_layers": 3, "num_kv_shared_layers": 1`, "num_kv_shared_layers"},
		{"gemma4_text", `"enable_moe_block": true`, "num_experts is missing"},
		{"qwen3_5_text", `"linear_num_key_heads": 5`, "linear_num_key_heads"},
		{"deepseek_v3", `"n_group": 7`, "groups"},
		{"deepseek_v3", `"qk_rope_head_dim": 256`, "qk_rope_head_dim"},
		{"smollm3", `"no_rope_layers": [1]`, "no_rope_layers"},
		{"nemotron_h", `"time_step_limit": [2, 1]`, "time_step_limit"},
		{"nemotron_h", `"n_groups": 5`, "n_groups"},
		{"lfm2", `"conv_L_cache": 100`, "conv_L_cache"},
	})
}
