package models

import (
	"bytes"
	"cmp"
	"fmt"
	"math"

	"github.com/cleave/cleave/internal/files/gguf"
)

func init() {
	gguf.Register(graniteFromGGUF, "granite", "granitemoe", "granitehybrid")
	gguf.Register(nemotronFromGGUF, "nemotron_h", "nemotron_h_moe")
}

func mambaFromGGUF(c *gguf.Conversion, scope string) {
	c.Rename(map[string]string{
		scope + ".in_proj": "ssm_in", scope + ".conv1d": "ssm_conv1d", scope + ".dt_bias": "ssm_dt.bias", scope + ".D": "ssm_d",
		scope + ".norm": "ssm_norm", scope + ".out_proj": "ssm_out",
	})
	c.Origins[scope+".A_log"] = gguf.Origin{Names: []string{"ssm_a"}, Undo: gguf.LogOfNegated}
}

func graniteFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := llamaLikeFromGGUF(h, "granite")
	unpermute(c, "self_attn", s.headSize)
	c.Set(gguf.Config{
		"attention_multiplier": h.Or("attention.scale", 1/math.Sqrt(float64(max(s.headSize, 1)))), "logits_scaling": h.Value("logit_scale"),
		"embedding_multiplier": h.Value("embedding_scale"), "residual_multiplier": h.Value("residual_scale"),
	})
	experts, turns := h.Size("expert_count"), h.Value("rope.scaling.finetuned") != false
	if recurs := h.Has("ssm_in.weight"); recurs || !turns {
		c.Set(gguf.Config{
			"model_type": "granitemoehybrid", "position_embedding_type": kindIf(turns, "rope", "nope"),
			"layer_types": kindsFromGGUF(h, "ssm_in.weight", linearAttention, fullAttention), "mamba_expand": h.Size("ssm.inner_size") / max(s.hidden, 1),
			"mamba_n_heads": h.Value("ssm.time_step_rank"), "mamba_n_groups": h.Value("ssm.group_count"), "mamba_d_state": h.Value("ssm.state_size"),
			"mamba_d_conv": h.Value("ssm.conv_kernel"), "mamba_conv_bias": h.Has("ssm_conv1d.bias"), "mamba_proj_bias": h.Has("ssm_in.bias"),
		})
		mambaFromGGUF(c, "mamba")
	} else if experts > 0 {
		c.Config["model_type"] = "granitemoeshared"
	} else {
		return c
	}
	shared, ending := h.Size("expert_shared_feed_forward_length"), "_shexp"
	if experts == 0 {
		shared, ending = cmp.Or(shared, h.Size("feed_forward_length")), ""
	}
	c.Set(gguf.Config{"num_local_experts": experts, "num_experts_per_tok": h.Value("expert_used_count"), "shared_intermediate_size": shared})
	expertsFromGGUF(c, "block_sparse_moe.experts")
	c.Rename(map[string]string{"block_sparse_moe.router.layer": "ffn_gate_inp", "shared_mlp.output_linear": "ffn_down" + ending})
	c.Origins["shared_mlp.input_linear"] = gguf.Origin{Names: []string{"ffn_gate" + ending, "ffn_up" + ending}}
	return c
}

func nemotronFromGGUF(h *gguf.Header) *gguf.Conversion {
	c, s := fromGGUF(h, "nemotron_h")
	pattern := make([]byte, h.Layers)
	for layer := range pattern {
		pattern[layer] = '-'
		for tensor, letter := range map[string]byte{"ssm_in.weight": 'M', "attn_output.weight": '*', "ffn_gate_inp.weight": 'E'} {
			if h.HasIn(layer, tensor) {
				pattern[layer] = letter
			}
		}
	}
	heads, inner := h.Size("ssm.time_step_rank"), 1
	if dense := bytes.IndexByte(pattern, '-'); dense >= 0 {
		inner = h.Rows(fmt.Sprintf("blk.%d.ffn_up.weight", dense))
	}
	c.Set(gguf.Config{
		"hybrid_override_pattern": string(pattern), "num_key_value_heads": s.kv, "head_dim": s.headSize,
		"layer_norm_epsilon": h.Or("attention.layer_norm_rms_epsilon", h.Value("attention.layer_norm_epsilon")),
		"intermediate_size":  inner, "mlp_bias": h.Has("ffn_up.bias"),
		"mamba_num_heads": heads, "mamba_head_dim": h.Size("ssm.inner_size") / max(heads, 1), "n_groups": h.Require("ssm.group_count"),
		"ssm_state_size": h.Require("ssm.state_size"), "conv_kernel": h.Require("ssm.conv_kernel"),
		"use_conv_bias": h.Has("ssm_conv1d.bias"), "use_bias": h.Has("ssm_in.bias"),
	})
	if h.Has("ffn_gate_inp.weight") {
		sigmoidMixtureFromGGUF(h, c, "mixer")
		c.Set(gguf.Config{"moe_shared_expert_intermediate_size": h.Require("expert_shared_feed_forward_length"), "moe_latent_size": h.Value("moe_latent_size")})
	}
	mambaFromGGUF(c, "mixer")
	unpermute(c, "mixer", s.headSize)
	c.Rename(map[string]string{
		"embeddings": "token_embd", "norm_f": "output_norm", "norm": "attn_norm", "mixer.v_proj": "attn_v", "mixer.o_proj": "attn_output",
		"mixer.up_proj": "ffn_up", "mixer.down_proj": "ffn_down", "mixer.fc1_latent_proj": "ffn_latent_down", "mixer.fc2_latent_proj": "ffn_latent_up",
	})
	return c
}
