package models

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cleave/cleave/internal/files/gguf"
)

func init() {
	gguf.Register(gemma2FromGGUF, "gemma2")
	gguf.Register(gemma3FromGGUF, "gemma3")
	gguf.Register(gemma4FromGGUF, "gemma4")
}

func gemmaFromGGUF(h *gguf.Header, modelType string) (*gguf.Conversion, ggufSizes) {
	c, s := llamaLikeFromGGUF(h, modelType)
	if limit := h.Value("final_logit_softcapping"); limit != 0.0 {
		c.Config["final_logit_softcapping"] = limit
	}
	c.Rename(map[string]string{
		"post_attention_layernorm": "post_attention_norm", "pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm",
	})
	return c, s
}

// gemmaScalar is what no file states. Only the 27B models, known by their layers, do not use the size of a head.
func gemmaScalar(s ggufSizes, is27B bool) int {
	if is27B {
		return s.hidden / max(s.heads, 1)
	}
	return s.headSize
}

func gemma2FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := gemmaFromGGUF(h, "gemma2")
	c.Set(gguf.Config{
		"query_pre_attn_scalar": gemmaScalar(s, h.Layers == 46), "attn_logit_softcapping": h.Value("attn_logit_softcapping"),
		"sliding_window": h.Value("attention.sliding_window"),
	})
	return c
}

func gemma3FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := gemmaFromGGUF(h, "gemma3_text")
	c.Config["query_pre_attn_scalar"] = gemmaScalar(s, h.Layers == 62)
	windowsFromGGUF(h, c, 6)
	ropesFromGGUF(h, c, defaultTheta)
	return c
}

func gemma4FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := gemmaFromGGUF(h, gemma4Text)
	kinds := windowsFromGGUF(h, c, 6)
	full, sliding, fullLayers := max(slices.Index(kinds, fullAttention), 0), max(slices.Index(kinds, slidingAttention), 0), gguf.Config{}
	for layer, kind := range kinds {
		if kind == fullAttention {
			fullLayers[strconv.Itoa(layer)] = gguf.Config{"head_dim": s.headSize, "num_key_value_heads": h.SizeIn(layer, "attention.head_count_kv")}
		}
	}
	// The pairs that stay still have a huge divisor.
	turning := slices.DeleteFunc(h.Numbers("rope_freqs.weight"), func(divisor float64) bool { return divisor != 1 })
	c.Config["rope_parameters"] = gguf.Config{
		"rope_type": "proportional", "rope_theta": h.Value("rope.freq_base"), "partial_rotary_factor": shareOf(2*len(turning), s.headSize),
	}
	ropesFromGGUF(h, c, defaultTheta)
	c.Set(gguf.Config{
		"head_dim": cmp.Or(h.Size("attention.key_length_swa"), s.headSize), "per_layer_config": fullLayers,
		"num_key_value_heads":  h.SizeIn(sliding, "attention.head_count_kv"),
		"attention_k_eq_v":     h.HasIn(full, "attn_k.weight") && !h.HasIn(full, "attn_v.weight"),
		"num_kv_shared_layers": h.Size("attention.shared_kv_layers"), "hidden_size_per_layer_input": h.Size("embedding_length_per_layer_input"),
		"use_double_wide_mlp": h.SizeIn(h.Layers-1, "feed_forward_length") > h.Size("feed_forward_length"),
		"enable_moe_block":    h.Has("ffn_gate_inp.weight"), "num_experts": h.Value("expert_count"), "top_k_experts": h.Value("expert_used_count"),
		"moe_intermediate_size": h.Value("expert_feed_forward_length"),
	})
	if h.Has("per_layer_token_embd.weight") {
		c.Config["vocab_size_per_layer_input"] = h.Rows("per_layer_token_embd.weight")
	}
	expertsFromGGUF(c, "experts")
	c.Rename(map[string]string{
		"layer_scalar": "layer_output_scale.weight", "router.proj": "ffn_gate_inp", "router.scale": "ffn_gate_inp.scale",
		"router.per_expert_scale": "ffn_down_exps.scale", "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
		"post_feedforward_layernorm_1": "post_ffw_norm_1", "post_feedforward_layernorm_2": "post_ffw_norm_2",
		"embed_tokens_per_layer": "per_layer_token_embd", "per_layer_model_projection": "per_layer_model_proj",
		"per_layer_projection_norm": "per_layer_proj_norm", "per_layer_input_gate": "inp_gate", "per_layer_projection": "proj",
		"post_per_layer_input_norm": "post_norm",
	})
	c.Spare = []string{"attn_k", "attn_v", "attn_k_norm", "attn_qkv"} // in the layers that read an earlier one's
	return c
}
