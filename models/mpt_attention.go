package models

import (
	"math"

	"github.com/cleave/cleave/models/graph"
)

// mptAttention is what MPT's attn_config describes.
type mptAttention struct {
	axes
	fused    bool
	qkv, out graph.LinearSpec
	clip     float64
	qkNorm   *graph.NormSpec
	rope     graph.Rope
	attend   graph.Attend
}

func readMPTAttention(c *Config, g *graph.Builder, s sizes, positions int, hasBias bool) mptAttention {
	attn := c.object("attn_config")
	attn.refuseIfSet("prefix_lm", "nope", "kv_dim", "reuse_kv_layer_idx", "reuse_kv_x_layer_idx")
	attn.object("attn_temperature_tuning").refuseIfSet("attn_scale")
	headSize := s.headSize(c)
	if c.Size("head_dim", headSize) != headSize {
		c.Refuse("head_dim", "heads must share d_model equally")
	}
	m := mptAttention{
		axes:   s.axes(c, g, mptKVHeads(attn, s.heads), headSize),
		fused:  attn.Bool("fused_qkv", true),
		qkv:    graph.LinearSpec{Biased: c.Bool("attention_bias", hasBias)},
		out:    graph.LinearSpec{Biased: hasBias},
		clip:   attn.nonNegative("clip_qkv", 0),
		qkNorm: mptQKNorm(attn, hasBias),
		attend: graph.Attend{
			Scale:   attn.positive("softmax_scale", 0),
			SoftCap: attn.positive("attn_logit_softcapping", 0),
			// The size counts earlier keys only, and -1 is no window.
			Window: attn.whole("sliding_window_size", -1, -1, math.MaxInt32-1) + 1,
		},
	}
	hasRope := attn.Bool("rope", false)
	if hasRope {
		m.rope = mptRope(attn, headSize, positions)
	}
	// transformers leaves "alibi": true out when it saves a config, since that is its default.
	if attn.Bool("alibi", !hasRope && c.stored("wpe.weight") == "") {
		m.attend.Slopes = alibiSlopes(m.heads.Size, attn.nonNegative("alibi_bias_max", alibiBiasMax))
	}
	return m
}

func mptKVHeads(attn *Config, heads sized) sized {
	kv := sized{attn.path + "kv_n_heads", heads.size}
	switch attn.String("attn_type", "multihead_attention") {
	case "multihead_attention":
	case "multiquery_attention":
		kv.size = 1
	case "grouped_query_attention":
		attn.require("kv_n_heads")
		kv.size = attn.heads("kv_n_heads", 1)
	default:
		attn.Refuse("attn_type", "")
	}
	return kv
}

// mptQKNorm returns the norm of queries and keys, if any. llm-foundry builds it from attn_config
// alone, so it stays a LayerNorm whatever the model's norm_type and norm_eps are.
func mptQKNorm(attn *Config, hasBias bool) *graph.NormSpec {
	acrossHeads, perHead := attn.Bool("qk_ln", false), attn.Bool("qk_gn", false)
	if !acrossHeads && !perHead {
		return nil
	}
	if acrossHeads && perHead {
		attn.invalid("qk_gn", "false when qk_ln is true")
	}
	spec := mptNorm(attn, hasBias)
	spec.PerUnit = perHead
	return &spec
}

func mptRope(attn *Config, headSize, positions int) graph.Rope {
	r := rotary{
		config: attn, headSize: headSize, positions: positions, share: 1,
		theta: attn.positive("rope_theta", defaultTheta),
	}
	if choice(attn, "rope_impl", "dail", map[string]bool{"hf": true, "dail": false}) {
		r.params = attn.object("rope_hf_config")
		r.kind = choice(r.params, "type", "no_scaling", map[string]ropeKind{
			"no_scaling": plainRope, "dynamic": plainRope, "linear": linearRope, "llama3": llama3Rope,
		})
	} else {
		r.params = attn.object("rope_dail_config")
		r.kind = choice(r.params, "type", "original", map[string]ropeKind{"original": plainRope})
	}
	rope, _ := r.wholeHeads().build() // max_seq_len is the context however RoPE is scaled
	return rope
}

func (m mptAttention) knowsPositions() bool {
	return m.attend.Slopes != nil || m.rope.Frequencies != nil
}

func (m mptAttention) apply(l *graph.Builder, x *graph.Node) *graph.Node {
	var q, k, v *graph.Node
	if m.fused {
		q, k, v = m.fusedQKV(l, "Wqkv", x, 1, m.qkv)
	} else {
		q, k, v = l.Linear("Wq", x, m.heads, m.qkv), l.Linear("Wk", x, m.kv, m.qkv), l.Linear("Wv", x, m.kv, m.qkv)
	}
	if m.clip != 0 {
		q, k, v = l.Clamp(q, m.clip), l.Clamp(k, m.clip), l.Clamp(v, m.clip)
	}
	if m.qkNorm != nil {
		q, k = l.Norm("q_ln", q, *m.qkNorm), l.Norm("k_ln", k, *m.qkNorm)
	}
	q, k = rotate(l, q, k, m.rope)
	return l.Linear("out_proj", l.Attend(q, k, v, m.attend), m.hidden, m.out)
}
