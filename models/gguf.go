package models

import (
	"cmp"
	"math"

	"github.com/cleave/cleave/internal/files/gguf"
)

// usualOrigins are the names that most families have in GGUF files. The files NAME_gguf.go say where a family differs.
var usualOrigins = map[string]string{
	"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
	"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
	"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
	"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
	"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down", "mlp.gate": "ffn_gate_inp",
}

// A ggufSizes is what every architecture states.
type ggufSizes struct{ hidden, heads, kv, headSize int }

// fromGGUF returns a conversion with the keys that all families share, and the usual names.
func fromGGUF(h *gguf.Header, modelType string) (*gguf.Conversion, ggufSizes) {
	h.Require("embedding_length")
	h.Require("attention.head_count")
	s := ggufSizes{hidden: h.Size("embedding_length"), heads: h.Size("attention.head_count")}
	s.kv, s.headSize = cmp.Or(h.Size("attention.head_count_kv"), s.heads), cmp.Or(h.Size("attention.key_length"), s.hidden/max(s.heads, 1))
	c := &gguf.Conversion{Origins: gguf.Origins{}, Config: gguf.Config{
		"model_type": modelType, "vocab_size": h.Rows("token_embd.weight"), "tie_word_embeddings": !h.Has("output.weight"),
		"hidden_size": s.hidden, "num_hidden_layers": h.Layers, "num_attention_heads": s.heads, "max_position_embeddings": h.Value("context_length"),
	}}
	c.Rename(usualOrigins)
	return c, s
}

// llamaLikeFromGGUF adds the keys that readLlamaLike reads.
func llamaLikeFromGGUF(h *gguf.Header, modelType string) (*gguf.Conversion, ggufSizes) {
	c, s := fromGGUF(h, modelType)
	c.Set(gguf.Config{
		"num_key_value_heads": s.kv, "head_dim": s.headSize, "intermediate_size": max(h.Size("feed_forward_length"), 1),
		"rms_norm_eps": h.Require("attention.layer_norm_rms_epsilon"), "rope_parameters": ropeFromGGUF(h, s.headSize),
		"attention_bias": h.Has("attn_q.bias") || h.Has("attn_qkv.bias"), "mlp_bias": h.Has("ffn_up.bias"),
	})
	return c, s
}

// unpermute is for the families in which the converter makes RoPE turn neighbours.
func unpermute(c *gguf.Conversion, scope string, headSize int) {
	rows := gguf.Interleaved(0, 2, headSize/2, 1)
	c.Origins[scope+".q_proj"] = gguf.Origin{Names: []string{"attn_q"}, Rows: rows}
	c.Origins[scope+".k_proj"] = gguf.Origin{Names: []string{"attn_k"}, Rows: rows}
}

// expertsFromGGUF names the experts of a scope.
func expertsFromGGUF(c *gguf.Conversion, scope string) {
	c.Rename(map[string]string{scope + ".#.gate_proj": "ffn_gate_exps", scope + ".#.up_proj": "ffn_up_exps", scope + ".#.down_proj": "ffn_down_exps"})
}

func sharedExpertFromGGUF(c *gguf.Conversion, scope string) {
	c.Rename(map[string]string{scope + ".gate_proj": "ffn_gate_shexp", scope + ".up_proj": "ffn_up_shexp", scope + ".down_proj": "ffn_down_shexp"})
}

func ropeFromGGUF(h *gguf.Header, headSize int) gguf.Config {
	rope := gguf.Config{"rope_type": "default", "rope_theta": h.Or("rope.freq_base", defaultTheta)}
	if turned := h.Size("rope.dimension_count"); turned > 0 && turned != headSize {
		rope["partial_rotary_factor"] = shareOf(turned, headSize)
	}
	factor, kind := h.Or("rope.scaling.factor", h.Or("rope.scale_linear", 0.0)), h.Or("rope.scaling.type", "linear")
	trained, divisors := h.Value("rope.scaling.original_context_length"), h.Numbers("rope_freqs.weight")
	switch scaled := factor != 0.0 && factor != 1.0 && kind != "none"; {
	case h.Has("rope_factors_long.weight"):
		rope["rope_type"], rope["original_max_position_embeddings"], rope["attention_factor"] = "longrope", trained, h.Or("rope.scaling.attn_factor", 1)
		rope["short_factor"], rope["long_factor"] = h.Numbers("rope_factors_short.weight"), h.Numbers("rope_factors_long.weight")
	case divisors != nil && !scaled:
		// Llama 3's scaling survives only as a divisor for each frequency, which LongRoPE can state.
		rope["rope_type"], rope["original_max_position_embeddings"], rope["attention_factor"] = "longrope", h.Require("context_length"), 1
		rope["short_factor"], rope["long_factor"] = divisors, divisors
	case divisors == nil && kind == "yarn" && factor != 0.0:
		rope["rope_type"], rope["factor"], rope["original_max_position_embeddings"] = "yarn", factor, trained
		rope["beta_fast"], rope["beta_slow"] = h.Value("rope.scaling.yarn_beta_fast"), h.Value("rope.scaling.yarn_beta_slow")
		rope["truncate"] = h.Value("rope.scaling.yarn_truncate")
		// One below 1 came from the key attn_factor, which transformers and llama.cpp both ignore.
		if sharpening, _ := h.Value("rope.scaling.yarn_attn_factor").(float64); sharpening >= 1 {
			rope["attention_factor"] = sharpening
		}
	case divisors == nil && kind == "linear" && scaled:
		rope["rope_type"], rope["factor"] = "linear", factor
	case scaled:
		h.Refuse("rope.scaling.type")
	}
	return rope
}

// ropeOf returns the rope_parameters of a conversion, for a family to change.
func ropeOf(c *gguf.Conversion) gguf.Config { return c.Config["rope_parameters"].(gguf.Config) }

// shareOf returns a fraction whose product with the whole is not rounded down below the part.
func shareOf(part, whole int) float64 {
	share := float64(part) / float64(max(whole, 1))
	if int(share*float64(whole)) < part {
		return math.Nextafter(share, 1)
	}
	return share
}

// kindsFromGGUF returns layer_types by whether each layer has a tensor.
func kindsFromGGUF(h *gguf.Header, tensor, with, without string) (kinds []string) {
	for layer := range h.Layers {
		kinds = append(kinds, kindIf(h.HasIn(layer, tensor), with, without))
	}
	return kinds
}

// windowsFromGGUF sets the window and layer_types, by default with a full layer at the end of each period.
func windowsFromGGUF(h *gguf.Header, c *gguf.Conversion, period int) (kinds []string) {
	const key = "attention.sliding_window_pattern"
	window := h.Size("attention.sliding_window")
	listed, isList := h.Value(key).([]any)
	if !isList {
		period = cmp.Or(h.Size(key), period)
	} else if len(listed) < h.Layers {
		h.Refuse(key)
	}
	for layer := range h.Layers {
		slides := (layer+1)%period != 0
		if layer < len(listed) {
			slides = listed[layer] != false && listed[layer] != 0.0
		}
		kinds = append(kinds, kindIf(window > 0 && slides, slidingAttention, fullAttention))
	}
	c.Set(gguf.Config{"layer_types": kinds, "sliding_window": sizeOrNull(window)})
	return kinds
}

// ropesFromGGUF leaves the scaling to the full layers, and gives the others plain RoPE.
func ropesFromGGUF(h *gguf.Header, c *gguf.Conversion, slidingTheta any) {
	sliding := gguf.Config{"rope_type": "default", "rope_theta": h.Or("rope.freq_base_swa", slidingTheta)}
	c.Config["rope_parameters"] = gguf.Config{fullAttention: ropeOf(c), slidingAttention: sliding}
}

func sizeOrNull(size int) any {
	if size == 0 {
		return gguf.Null
	}
	return size
}
