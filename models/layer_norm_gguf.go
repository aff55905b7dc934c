package models

import "github.com/cleave/cleave/internal/files/gguf"

func init() {
	gguf.Register(gpt2FromGGUF, "gpt2")
	gguf.Register(gptNeoXFromGGUF, "gptneox")
	gguf.Register(bloomFromGGUF, "bloom")
	gguf.Register(falconFromGGUF, "falcon")
	gguf.Register(mptFromGGUF, "mpt")
}

// layerNormFromGGUF is for the families with LayerNorm and one tensor for Q, K and V. It also returns the width of
// the MLP, which the converter takes to be four times the model's whatever the config says.
func layerNormFromGGUF(h *gguf.Header, modelType string) (c *gguf.Conversion, s ggufSizes, inner int) {
	c, s = fromGGUF(h, modelType)
	c.Config["layer_norm_epsilon"] = h.Require("attention.layer_norm_epsilon")
	c.Rename(map[string]string{
		"word_embeddings": "token_embd", "wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm",
		"self_attention.dense": "attn_output", "mlp.dense_h_to_4h": "ffn_up", "mlp.dense_4h_to_h": "ffn_down",
	})
	return c, s, h.Rows("blk.0.ffn_up.weight")
}

// regroupedQKV was a block for each KV head, and is all queries, all keys and all values.
func regroupedQKV(s ggufSizes) gguf.Origin {
	return gguf.Origin{Names: []string{"attn_qkv"}, Rows: gguf.Regrouped(s.kv, s.heads/max(s.kv, 1)*s.headSize, s.headSize, s.headSize)}
}

func gpt2FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _, inner := layerNormFromGGUF(h, "gpt2")
	c.Set(gguf.Config{"n_inner": inner, "max_position_embeddings": h.Rows("position_embd.weight")})
	c.Rename(map[string]string{
		"ln_1": "attn_norm", "ln_2": "ffn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
	})
	return c
}

func gptNeoXFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s, inner := layerNormFromGGUF(h, "gpt_neox")
	c.Set(gguf.Config{
		"intermediate_size": inner, "layer_norm_eps": c.Config["layer_norm_epsilon"], "use_parallel_residual": h.Value("use_parallel_residual"),
		"attention_bias": h.Has("attn_qkv.bias"), "rotary_pct": 1, "rope_parameters": ropeFromGGUF(h, s.headSize),
	})
	c.Rename(map[string]string{"embed_in": "token_embd", "embed_out": "output", "final_layer_norm": "output_norm", "attention.dense": "attn_output"})
	c.Origins["attention.query_key_value"] = regroupedQKV(s)
	return c
}

func bloomFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s, _ := layerNormFromGGUF(h, "bloom")
	c.Rename(map[string]string{"word_embeddings_layernorm": "token_embd_norm"})
	c.Origins["self_attention.query_key_value"] = regroupedQKV(s)
	return c
}

func falconFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s, inner := layerNormFromGGUF(h, "falcon")
	// Newer configs state a count of KV heads that multi_query overrules, and the converter copies it.
	s.kv = (h.Rows("blk.0.attn_qkv.weight")/max(s.headSize, 1) - s.heads) / 2
	c.Set(gguf.Config{
		"new_decoder_architecture": true, "num_kv_heads": s.kv, "ffn_hidden_size": inner, "bias": h.Has("attn_qkv.bias"),
		"num_ln_in_parallel_attn": map[bool]int{false: 1, true: 2}[h.Has("attn_norm_2.weight")], "rope_parameters": ropeFromGGUF(h, s.headSize),
	})
	c.Rename(map[string]string{"ln_attn": "attn_norm_2", "ln_mlp": "attn_norm"})
	c.Origins["self_attention.query_key_value"] = regroupedQKV(s)
	return c
}

func mptFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s, inner := layerNormFromGGUF(h, "mpt")
	steepness := h.Or("attention.max_alibi_bias", 0.0)
	c.Set(gguf.Config{
		"max_seq_len": h.Require("context_length"), "no_bias": !h.Has("attn_norm.bias"), "learned_pos_emb": h.Has("position_embd.weight"),
		"expansion_ratio": float64(inner) / float64(max(s.hidden, 1)), "ffn_config": gguf.Config{"ffn_hidden_size": inner},
		"attn_config": gguf.Config{
			"alibi": steepness != 0.0, "alibi_bias_max": steepness, "clip_qkv": h.Value("attention.clamp_kqv"), "qk_ln": h.Has("attn_q_norm.weight"),
			"attn_type": kindIf(s.kv == s.heads, "multihead_attention", "grouped_query_attention"), "kv_n_heads": s.kv,
		},
	})
	c.Rename(map[string]string{
		"norm_f": "output_norm", "norm_1": "attn_norm", "norm_2": "ffn_norm", "attn.Wqkv": "attn_qkv", "attn.out_proj": "attn_output",
		"attn.q_ln": "attn_q_norm", "attn.k_ln": "attn_k_norm", "ffn.up_proj": "ffn_up", "ffn.down_proj": "ffn_down",
	})
	return c
}
