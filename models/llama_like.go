package models

import (
	"cmp"

	"github.com/cleave/cleave/models/graph"
)

// llamaDefaults are a family's values for the keys that a config leaves out. A kvHeads or headSize
// of 0 follows from the query heads.
type llamaDefaults struct {
	vocab, hidden, inner, layers, heads, kvHeads, headSize, positions int
	eps, theta                                                        float64
}

// llamaLike is the pre-norm decoder with RMSNorm, RoPE and a gated MLP that many families share.
// A family reads one, changes the fields in which it differs, and calls build.
type llamaLike struct {
	axes
	layers int
	norm   graph.NormSpec
	rotary rotary
	// partialRope lets the config turn only a part of each head.
	partialRope bool
	// headNorms normalises each query and key head before RoPE.
	headNorms bool
	qkv, out  graph.LinearSpec
	dense     mlp
	window    func(layer int) int
	// project and feedForward default to q_proj, k_proj and v_proj, and to the dense MLP.
	project     func(attn *graph.Builder, x *graph.Node) (q, k, v *graph.Node)
	feedForward func(layer int, l *graph.Builder, x *graph.Node) *graph.Node
}

func readLlamaLike(c *Config, g *graph.Builder, d llamaDefaults) *llamaLike {
	s := sizes{d.vocab, sized{"hidden_size", d.hidden}, sized{"num_attention_heads", d.heads}}.read(c)
	if d.kvHeads == 0 || c.isNull("num_key_value_heads") {
		d.kvHeads = s.heads.size
	}
	kv := sized{"num_key_value_heads", c.heads("num_key_value_heads", d.kvHeads)}
	headSize := c.whole("head_dim", d.headSize, 1, graph.MaxHeadSize)
	if headSize == 0 {
		headSize = s.roundedHeadSize(c)
	}
	m := &llamaLike{
		axes:   s.axes(c, g, kv, headSize),
		layers: c.layers("num_hidden_layers", d.layers),
		norm:   graph.NormSpec{Eps: c.nonNegative("rms_norm_eps", d.eps)},
		rotary: c.rotary(headSize, c.Size("max_position_embeddings", d.positions), cmp.Or(d.theta, defaultTheta)),
		window: everyLayer(0),
		dense: mlp{
			gate: "mlp.gate_proj", up: "mlp.up_proj", down: "mlp.down_proj",
			inner: g.Axis("MLP", c.width("intermediate_size", d.inner)), fn: c.Activation("hidden_act", "silu"),
		},
	}
	m.project = func(attn *graph.Builder, x *graph.Node) (q, k, v *graph.Node) { return m.separateQKV(attn, x, m.qkv) }
	m.feedForward = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node { return m.dense.apply(l, x) }
	return m
}

// readAttentionBias applies attention_bias to all four projections.
func (m *llamaLike) readAttentionBias(c *Config) {
	m.qkv.Biased = c.Bool("attention_bias", false)
	m.out = m.qkv
}

func (m *llamaLike) build(c *Config, g *graph.Builder) *graph.Node {
	if !m.partialRope {
		m.rotary = m.rotary.wholeHeads()
	}
	rope, context := m.rotary.build()
	g.SetContext(context)
	g.Ignore(".inv_freq", ".cos_cached", ".sin_cached")

	body := g.Base("model")
	tokens := body.Embed("embed_tokens", m.vocab, m.hidden)
	x := tokens
	for i, l := range body.Layers("layers", m.layers) {
		x = l.Add(x, m.attention(l.Scope("self_attn"), l.Norm("input_layernorm", x, m.norm), rope, m.window(i)))
		x = l.Add(x, m.feedForward(i, l, l.Norm("post_attention_layernorm", x, m.norm)))
	}
	return untiedHead.apply(c, g, body.Norm("norm", x, m.norm), tokens, m.vocab)
}

func (m *llamaLike) attention(attn *graph.Builder, x *graph.Node, rope graph.Rope, window int) *graph.Node {
	q, k, v := m.project(attn, x)
	if m.headNorms {
		perHead := graph.NormSpec{Eps: m.norm.Eps, PerUnit: true}
		q, k = attn.Norm("q_norm", q, perHead), attn.Norm("k_norm", k, perHead)
	}
	q, k = rotate(attn, q, k, rope)
	return attn.Linear("o_proj", attn.Attend(q, k, v, graph.Attend{Window: window}), m.hidden, m.out)
}
