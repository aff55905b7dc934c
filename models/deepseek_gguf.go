package models

import (
	"cmp"

	"github.com/cleave/cleave/internal/files/gguf"
)

func init() {
	gguf.Register(deepSeekFromGGUF, "deepseek2")
	gguf.Register(glm4MoEFromGGUF, "glm4moe")
}

// sigmoidMixtureFromGGUF sets what readSigmoidMixture reads.
func sigmoidMixtureFromGGUF(h *gguf.Header, c *gguf.Conversion, scope string) {
	const softmax, sigmoid = 1, 2
	// Older files do not name the function, and only a sigmoid comes with a bias.
	if gating := cmp.Or(h.Size("expert_gating_func"), map[bool]int{false: softmax, true: sigmoid}[h.Has("exp_probs_b.bias")]); gating != sigmoid {
		c.Config["scoring_func"] = "softmax"
	}
	c.Set(gguf.Config{
		"n_routed_experts": h.Require("expert_count"), "num_experts_per_tok": h.Require("expert_used_count"),
		"moe_intermediate_size": h.Size("expert_feed_forward_length"), "n_shared_experts": h.Size("expert_shared_count"),
		"n_group": max(h.Size("expert_group_count"), 1), "topk_group": cmp.Or(h.Size("expert_group_used_count"), h.Size("expert_group_count"), 1),
		"routed_scaling_factor": h.Or("expert_weights_scale", 1), "norm_topk_prob": h.Or("expert_weights_norm", false),
	})
	expertsFromGGUF(c, scope+".experts")
	sharedExpertFromGGUF(c, scope+".shared_experts")
	c.Rename(map[string]string{scope + ".gate": "ffn_gate_inp", scope + ".gate.e_score_correction_bias": "exp_probs_b.bias"})
}

func deepSeekLikeFromGGUF(h *gguf.Header, modelType string) (*gguf.Conversion, ggufSizes) {
	c, s := llamaLikeFromGGUF(h, modelType)
	sigmoidMixtureFromGGUF(h, c, "mlp")
	c.Set(gguf.Config{"first_k_dense_replace": h.Size("leading_dense_block_count"), "num_nextn_predict_layers": h.Size("nextn_predict_layers")})
	c.Rename(map[string]string{"enorm": "nextn.enorm", "hnorm": "nextn.hnorm", "eh_proj": "nextn.eh_proj", "shared_head.norm": "nextn.shared_head_norm"})
	return c, s
}

func glm4MoEFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _ := deepSeekLikeFromGGUF(h, "glm4_moe")
	c.Set(gguf.Config{"use_qk_norm": h.Has("attn_q_norm.weight"), "partial_rotary_factor": 1}) // unless rope_parameters has another
	c.Rename(map[string]string{"post_attention_layernorm": "post_attention_norm"})
	return c
}

// deepSeekFromGGUF also reads Kimi K2 and GLM-4.7-Flash.
func deepSeekFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := deepSeekLikeFromGGUF(h, "deepseek_v3")
	turned := h.Size("rope.dimension_count")
	plain, value := cmp.Or(h.Size("attention.key_length_mla"), s.headSize)-turned, cmp.Or(h.Size("attention.value_length_mla"), h.Size("attention.value_length"))
	c.Set(gguf.Config{
		"head_dim": nil, "num_key_value_heads": s.heads, "qk_rope_head_dim": turned, "qk_nope_head_dim": plain, "v_head_dim": value,
		"kv_lora_rank": h.Require("attention.kv_lora_rank"), "q_lora_rank": sizeOrNull(h.Size("attention.q_lora_rank")),
		"attention_bias": h.Has("attn_kv_a_mqa.bias"),
	})
	rope := ropeOf(c)
	delete(rope, "partial_rotary_factor")
	if tenth, _ := h.Value("rope.scaling.yarn_log_multiplier").(float64); tenth > 0 {
		rope["mscale"], rope["mscale_all_dim"] = 10*tenth, 10*tenth
	}
	c.Rename(map[string]string{
		"self_attn.q_a_proj": "attn_q_a", "self_attn.q_a_layernorm": "attn_q_a_norm", "self_attn.q_b_proj": "attn_q_b",
		"self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa", "self_attn.kv_a_layernorm": "attn_kv_a_norm", "self_attn.kv_b_proj": "attn_kv_b",
	})
	if c.Spare = []string{"attn_k_b", "attn_v_b"}; !h.Has("attn_kv_b.weight") { // a file has the whole, its halves or both
		c.Origins["self_attn.kv_b_proj"] = gguf.Origin{Names: c.Spare, TransposedFirst: true, Rows: gguf.Regrouped(s.heads, plain, value)}
	}
	return c
}
