package models

import (
	"math"

	"github.com/cleave/cleave/models/graph"
)

// latentDefaults are a family's rank of queries, and the sizes of a key without RoPE and of a value.
type latentDefaults struct{ queryRank, plain, value int }

// latentAttention is DeepSeek's. All heads make their keys and values from one latent, and share the part of a key that turns.
type latentAttention struct {
	// narrow is nil where queries come straight from the hidden features.
	narrow, plain, turned, values, latent, turnedKey *graph.Axis
	rope                                             graph.Rope
	scale                                            float64
	spec                                             graph.LinearSpec
}

// readLatentLike is readLlamaLike with latent attention.
func readLatentLike(c *Config, g *graph.Builder, d llamaDefaults, sizes latentDefaults) *llamaLike {
	delete(c.values, "head_dim")
	delete(c.values, "num_key_value_heads")
	d.headSize = c.whole("qk_rope_head_dim", 64, 1, graph.MaxKeyRest)
	m := readLlamaLike(c, g, d)
	a := latentAttention{
		plain:  g.Heads("query heads", m.heads.Size, c.headSize("qk_nope_head_dim", sizes.plain)),
		turned: m.heads, values: g.Heads("value heads", m.heads.Size, c.headSize("v_head_dim", sizes.value)),
		latent: g.Heads("latent", 1, c.headSize("kv_lora_rank", 512)), turnedKey: g.Heads("turned key", 1, d.headSize),
		rope: m.readRope(g), spec: graph.LinearSpec{Biased: c.Bool("attention_bias", false)},
	}
	if !c.isNull("q_lora_rank") {
		a.narrow = g.Axis("narrow queries", c.width("q_lora_rank", sizes.queryRank))
	}
	a.rope.Interleaved, a.scale = !c.isNull("rope_interleave") && c.Bool("rope_interleave", true), 1/math.Sqrt(float64(a.plain.Unit+a.turned.Unit))
	if params := m.rotary.params; params.String(m.rotary.kindKey(), "default") != "default" && params.isSet("mscale_all_dim") {
		params.require("factor")
		a.scale *= math.Pow(yarnSharpening(params.positive("factor", 1), params.positive("mscale_all_dim", 1)), 2)
	}
	m.mix = a.apply
	return m
}

func (a latentAttention) apply(_ int, l *graph.Builder, x *graph.Node) *graph.Node {
	attn, norm := l.Scope("self_attn"), graph.NormSpec{Eps: 1e-6} // whatever the config's
	queries, from := "q_proj", x
	if a.narrow != nil {
		queries, from = "q_b_proj", attn.Norm("q_a_layernorm", attn.Linear("q_a_proj", x, a.narrow, a.spec), norm)
	}
	q, kv := attn.Fused(queries, from, a.plain.Size, unbiased, a.plain, a.turned), attn.Fused("kv_a_proj_with_mqa", x, 1, a.spec, a.latent, a.turnedKey)
	norm.PerUnit = true
	latent, turnedQuery, turnedKey := attn.Norm("kv_a_layernorm", kv[0], norm), attn.Rope(q[1], a.rope), attn.Rope(kv[1], a.rope)
	mixed := attn.Folded("kv_b_proj", q[0], a.latent, a.values, func(query *graph.Node) *graph.Node {
		return attn.AttendLatent(query, turnedQuery, latent, turnedKey, graph.Attend{Scale: a.scale})
	})
	return attn.Linear("o_proj", mixed, x.Axis, a.spec)
}
