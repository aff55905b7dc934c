package models

import "github.com/cleave/cleave/internal/files/gguf"

func init() {
	gguf.Register(qwenFromGGUF, "qwen2", "qwen3", "qwen3vl", "qwen3moe")
	gguf.Register(qwen35FromGGUF, "qwen35", "qwen35moe")
	gguf.Register(qwen3NextFromGGUF, "qwen3next")
}

var qwenTypes = map[string]string{
	"qwen2": "qwen2", "qwen3": "qwen3", "qwen3vl": "qwen3", "qwen3moe": "qwen3_moe",
	"qwen35": "qwen3_5_text", "qwen35moe": "qwen3_5_moe_text", "qwen3next": "qwen3_next",
}

func qwenFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, _ := llamaLikeFromGGUF(h, qwenTypes[h.Name])
	if h.Size("expert_count") == 0 {
		return c
	}
	dense := []int{}
	for layer := range h.Layers {
		if !h.HasIn(layer, "ffn_gate_inp.weight") {
			dense = append(dense, layer)
		}
	}
	c.Set(gguf.Config{
		"num_experts": h.Size("expert_count"), "num_experts_per_tok": h.Require("expert_used_count"), "mlp_only_layers": dense,
		"moe_intermediate_size": h.Require("expert_feed_forward_length"), "norm_topk_prob": true, // the file does not say
		"shared_expert_intermediate_size": h.Value("expert_shared_feed_forward_length"),
	})
	expertsFromGGUF(c, "mlp.experts")
	sharedExpertFromGGUF(c, "mlp.shared_expert")
	c.Rename(map[string]string{"mlp.shared_expert_gate": "ffn_gate_inp_shexp"})
	return c
}

// deltaNetSizes has the key heads, the value heads for each of them, and the sizes of both.
type deltaNetSizes struct{ keys, share, keySize, valueSize int }

func qwenHybridFromGGUF(h *gguf.Header) (*gguf.Conversion, deltaNetSizes) {
	c, values := qwenFromGGUF(h), h.Size("ssm.time_step_rank")
	s := deltaNetSizes{keys: h.Size("ssm.group_count"), keySize: h.Size("ssm.state_size"), valueSize: h.Size("ssm.inner_size") / max(values, 1)}
	s.share = values / max(s.keys, 1)
	c.Set(gguf.Config{
		"linear_num_key_heads": s.keys, "linear_num_value_heads": values, "linear_key_head_dim": s.keySize, "linear_value_head_dim": s.valueSize,
		"linear_conv_kernel_dim": h.Require("ssm.conv_kernel"), "layer_types": kindsFromGGUF(h, "ssm_out.weight", linearAttention, fullAttention),
		"partial_rotary_factor": 1, // unless rope_parameters has another
	})
	c.Rename(map[string]string{
		"post_attention_layernorm": "post_attention_norm", "linear_attn.norm": "ssm_norm",
		"mtp.fc": "nextn.eh_proj", "mtp.pre_fc_norm_embedding": "nextn.enorm", "mtp.pre_fc_norm_hidden": "nextn.hnorm", "mtp.norm": "nextn.shared_head_norm",
	})
	return c, s
}

// qwen35FromGGUF undoes an order of the value heads in which head h has key head h mod keys.
func qwen35FromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := qwenHybridFromGGUF(h)
	byHead, byFeature := gguf.Interleaved(0, s.keys, s.share, 1), gguf.Interleaved(0, s.keys, s.share, s.valueSize)
	afterKeys := gguf.Interleaved(2*s.keys*s.keySize, s.keys, s.share, s.valueSize)
	c.Origins["linear_attn.in_proj_qkv"] = gguf.Origin{Names: []string{"attn_qkv"}, Rows: afterKeys}
	c.Origins["linear_attn.conv1d"] = gguf.Origin{Names: []string{"ssm_conv1d"}, Rows: afterKeys}
	c.Origins["linear_attn.in_proj_z"] = gguf.Origin{Names: []string{"attn_gate"}, Rows: byFeature}
	c.Origins["linear_attn.in_proj_a"] = gguf.Origin{Names: []string{"ssm_alpha"}, Rows: byHead}
	c.Origins["linear_attn.in_proj_b"] = gguf.Origin{Names: []string{"ssm_beta"}, Rows: byHead}
	c.Origins["linear_attn.dt_bias"] = gguf.Origin{Names: []string{"ssm_dt.bias"}, Rows: byHead}
	c.Origins["linear_attn.A_log"] = gguf.Origin{Names: []string{"ssm_a"}, Rows: byHead, Undo: gguf.LogOfNegated}
	c.Origins["linear_attn.out_proj"] = gguf.Origin{Names: []string{"ssm_out"}, Columns: byFeature}
	return c
}

func qwen3NextFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := qwenHybridFromGGUF(h)
	c.Rename(map[string]string{
		"linear_attn.in_proj_qkvz": "ssm_in", "linear_attn.in_proj_ba": "ssm_ba", "linear_attn.conv1d": "ssm_conv1d",
		"linear_attn.dt_bias": "ssm_dt.bias", "linear_attn.out_proj": "ssm_out",
	})
	c.Origins["linear_attn.A_log"] = gguf.Origin{Names: []string{"ssm_a"}, Undo: gguf.LogOfNegated}
	if values := s.share * s.valueSize; !h.Has("ssm_in.weight") { // only the first files have it
		c.Origins["linear_attn.in_proj_qkvz"] = gguf.Origin{Names: []string{"attn_qkv", "attn_gate"}, Rows: gguf.Regrouped(s.keys, s.keySize, s.keySize, values, values)}
	}
	return c
}
