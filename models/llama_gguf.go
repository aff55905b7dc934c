package models

import "github.com/cleave/cleave/internal/files/gguf"

func init() {
	gguf.Register(llamaFromGGUF, "llama")
	gguf.Register(mistral3FromGGUF, "mistral3")
	gguf.Register(smolLM3FromGGUF, "smollm3")
	gguf.Register(phi3FromGGUF, "phi3")
	gguf.Register(olmoFromGGUF, "olmo2")
	gguf.Register(lfm2FromGGUF, "lfm2")
	gguf.Register(gptOSSFromGGUF, "gpt-oss")
}

// llamaFromGGUF also reads Mistral, whose window the converter drops, and Mixtral.
func llamaFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := llamaLikeFromGGUF(h, "llama")
	unpermute(c, "self_attn", s.headSize)
	if experts := h.Size("expert_count"); experts > 0 {
		c.Set(gguf.Config{"model_type": "mixtral", "num_local_experts": experts, "num_experts_per_tok": h.Require("expert_used_count")})
		c.Rename(map[string]string{
			"block_sparse_moe.gate": "ffn_gate_inp", "block_sparse_moe.experts.#.w1": "ffn_gate_exps",
			"block_sparse_moe.experts.#.w3": "ffn_up_exps", "block_sparse_moe.experts.#.w2": "ffn_down_exps",
		})
	}
	return c
}

func mistral3FromGGUF(h *gguf.Header) *gguf.Conversion {
	c := llamaFromGGUF(h)
	if growth, rope := h.Value("attention.temperature_scale"), ropeOf(c); growth != nil {
		c.Config["model_type"], rope["llama_4_scaling_beta"] = "ministral3", growth
		rope["mscale"], rope["mscale_all_dim"] = 1, h.Value("rope.scaling.yarn_log_multiplier")
	}
	return c
}

func smolLM3FromGGUF(h *gguf.Header) *gguf.Conversion {
	c := llamaFromGGUF(h)
	c.Config["model_type"] = "smollm3"
	if pattern, ok := h.Value("attention.rope_pattern").([]any); ok {
		var turns []int
		for _, item := range pattern {
			turns = append(turns, map[bool]int{true: 1}[item != false && item != 0.0])
		}
		c.Config["no_rope_layers"] = turns
	}
	return c
}

func phi3FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _ := llamaLikeFromGGUF(h, "phi3")
	c.Set(gguf.Config{
		"sliding_window":                   sizeOrNull(h.Size("attention.sliding_window")),
		"original_max_position_embeddings": h.Value("rope.scaling.original_context_length"),
	})
	c.Rename(map[string]string{"self_attn.qkv_proj": "attn_qkv", "mlp.gate_up_proj": "ffn_up"})
	return c
}

func olmoFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _ := llamaLikeFromGGUF(h, "olmo2")
	if h.Size("attention.sliding_window") > 0 {
		c.Config["model_type"] = "olmo3"
		windowsFromGGUF(h, c, 4)
		ropesFromGGUF(h, c, h.Or("rope.freq_base", defaultTheta))
	}
	c.Rename(map[string]string{"post_attention_layernorm": "post_attention_norm", "post_feedforward_layernorm": "post_ffw_norm"})
	return c
}

func lfm2FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _ := llamaLikeFromGGUF(h, "lfm2")
	c.Set(gguf.Config{
		"norm_eps": c.Config["rms_norm_eps"], "block_auto_adjust_ff_dim": false, "conv_L_cache": h.Require("shortconv.l_cache"),
		"conv_bias": h.Has("shortconv.conv.bias"), "layer_types": kindsFromGGUF(h, "shortconv.conv.weight", "conv", fullAttention),
	})
	c.Rename(map[string]string{
		"embedding_norm": "token_embd_norm", "operator_norm": "attn_norm", "ffn_norm": "ffn_norm",
		"conv.in_proj": "shortconv.in_proj", "conv.conv": "shortconv.conv", "conv.out_proj": "shortconv.out_proj",
		"self_attn.q_layernorm": "attn_q_norm", "self_attn.k_layernorm": "attn_k_norm", "self_attn.out_proj": "attn_output",
		"feed_forward.w1": "ffn_gate", "feed_forward.w3": "ffn_up", "feed_forward.w2": "ffn_down",
	})
	return c
}

func gptOSSFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _ := llamaLikeFromGGUF(h, "gpt_oss")
	c.Set(gguf.Config{"num_local_experts": h.Require("expert_count"), "num_experts_per_tok": h.Require("expert_used_count")})
	ropeOf(c)["truncate"] = h.Or("rope.scaling.yarn_truncate", false) // older files do not say
	windowsFromGGUF(h, c, 2)
	expertsFromGGUF(c, "mlp.experts")
	c.Rename(map[string]string{"post_attention_layernorm": "post_attention_norm", "self_attn.sinks": "attn_sinks.weight", "mlp.router": "ffn_gate_inp"})
	return c
}
