package models

import (
	"cmp"

	"github.com/cleave/cleave/models/graph"
)

// llamaDefaults are a family's values for the keys that a config leaves out. A kvHeads or headSize
// of 0 follows from the query heads.
type llamaDefaults struct {
	vocab, hidden, inner, layers, heads, kvHeads, headSize, positions int
	tied                                                              bool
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
	// rope, if set, gives each layer's embedding, and the family has set the context.
	rope func(layer int) graph.Rope
	// queryNorm, if set, normalises queries and keys before RoPE.
	queryNorm *graph.NormSpec
	qkv, out  graph.LinearSpec
	attend    graph.Attend
	dense     mlp
	window    func(layer int) int
	// project defaults to q_proj, k_proj and v_proj.
	project func(attn *graph.Builder, x *graph.Node) (q, k, v *graph.Node)
	// A block is by default mix and then feedForward, which are attention and the dense MLP.
	block, mix, feedForward layerPart

	guesser   *guesser
	finalNorm string
	tied      bool
	// These multiply the embeddings, each branch of a block, and the logits. logitCap, unless 0, then bounds those softly.
	embeddingScale, branchScale, logitScale, logitCap float64
}

// A layerPart adds some operations to the layer whose scope is l.
type layerPart func(layer int, l *graph.Builder, x *graph.Node) *graph.Node

func readLlamaLike(c *Config, g *graph.Builder, d llamaDefaults) *llamaLike {
	s := sizes{d.vocab, sized{"hidden_size", d.hidden}, sized{"num_attention_heads", d.heads}}.read(c)
	if d.kvHeads == 0 || c.isNull("num_key_value_heads") {
		d.kvHeads = s.heads.size
	}
	kv := sized{"num_key_value_heads", c.heads("num_key_value_heads", d.kvHeads)}
	headSize := c.headSize("head_dim", d.headSize)
	if headSize == 0 {
		headSize = s.roundedHeadSize(c)
	}
	m := &llamaLike{
		axes:      s.axes(c, g, kv, headSize),
		layers:    c.layers("num_hidden_layers", d.layers),
		norm:      graph.NormSpec{Eps: c.nonNegative("rms_norm_eps", d.eps)},
		rotary:    c.rotary(headSize, c.Size("max_position_embeddings", d.positions), cmp.Or(d.theta, defaultTheta)),
		window:    everyLayer(0),
		finalNorm: "norm", tied: d.tied, embeddingScale: 1, branchScale: 1, logitScale: 1,
		dense: gatedMLP("mlp", g.Axis("MLP", c.width("intermediate_size", d.inner)), c.Activation("hidden_act", "silu")),
	}
	m.project = func(attn *graph.Builder, x *graph.Node) (q, k, v *graph.Node) { return m.separateQKV(attn, x, m.qkv) }
	m.feedForward = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node { return m.dense.apply(l, x) }
	m.block, m.mix = m.preNormBlock, m.attention
	return m
}

// readAttentionBias applies attention_bias to all four projections.
func (m *llamaLike) readAttentionBias(c *Config) {
	m.qkv.Biased = c.Bool("attention_bias", false)
	m.out = m.qkv
}

// feedForwardWhere puts something else in place of the dense MLP in some layers.
func (m *llamaLike) feedForwardWhere(applies func(layer int) bool, other func(l *graph.Builder, x *graph.Node) *graph.Node) {
	m.feedForward = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		if applies(layer) {
			return other(l, x)
		}
		return m.dense.apply(l, x)
	}
}

// normalizeHeads normalises each query and key head alone.
func (m *llamaLike) normalizeHeads() { m.queryNorm = new(m.perHead()) }

func (m *llamaLike) perHead() graph.NormSpec {
	spec := m.norm
	spec.PerUnit = true
	return spec
}

// readRope returns the embedding that the config gives all layers, and sets the context.
func (m *llamaLike) readRope(g *graph.Builder) graph.Rope {
	if !m.partialRope {
		m.rotary = m.rotary.wholeHeads()
	}
	rope, context := m.rotary.build()
	g.SetContext(context)
	return rope
}

// readRopes gives full and windowed layers an embedding each, and sets the context by the full ones'.
func (m *llamaLike) readRopes(g *graph.Builder, kinds []string, fullTheta, slidingTheta float64) {
	full, context := m.rotary.ofKind(fullAttention, fullTheta).wholeHeads().build()
	sliding, _ := m.rotary.ofKind(slidingAttention, slidingTheta).wholeHeads().build()
	g.SetContext(context)
	m.rope = func(layer int) graph.Rope {
		return map[string]graph.Rope{fullAttention: full, slidingAttention: sliding}[kinds[layer]]
	}
}

func (m *llamaLike) build(c *Config, g *graph.Builder) *graph.Node {
	if m.rope == nil {
		m.rope = everyLayer(m.readRope(g))
	}
	g.Ignore(".inv_freq", ".cos_cached", ".sin_cached")

	body := g.Base(c.body)
	tokens := body.Embed("embed_tokens", m.vocab, m.hidden)
	x := scaled(body, tokens, m.embeddingScale)
	for i, l := range body.Layers("layers", m.layers) {
		x = m.block(i, l, x)
	}
	if m.guesser != nil {
		g.SetGuesser(m.guesser.scope+".", func(g *graph.Builder) *graph.Node { return m.buildGuesser(c, g) })
	}
	return m.head(c, g, body.Norm(m.finalNorm, x, m.norm), tokens)
}

func (m *llamaLike) head(c *Config, g *graph.Builder, x, tokens *graph.Node) *graph.Node {
	logits := head{name: c.head, tiedByDefault: m.tied}.apply(c, g, x, tokens, m.vocab)
	if m.logitCap > 0 {
		return g.Scale(g.Act(g.Scale(logits, m.logitScale/m.logitCap), graph.Tanh), m.logitCap)
	}
	return scaled(g, logits, m.logitScale)
}

func scaled(g *graph.Builder, x *graph.Node, by float64) *graph.Node {
	if by == 1 {
		return x
	}
	return g.Scale(x, by)
}

func (m *llamaLike) preNormBlock(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
	x = l.Add(x, scaled(l, m.mix(layer, l, l.Norm("input_layernorm", x, m.norm)), m.branchScale))
	return l.Add(x, scaled(l, m.feedForward(layer, l, l.Norm("post_attention_layernorm", x, m.norm)), m.branchScale))
}

func (m *llamaLike) attention(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
	attn := l.Scope("self_attn")
	q, k, v := m.project(attn, x)
	return attn.Linear("o_proj", m.attendTo(layer, attn, q, k, v), m.hidden, m.out)
}

// attendTo is attention between its projections.
func (m *llamaLike) attendTo(layer int, attn *graph.Builder, q, k, v *graph.Node) *graph.Node {
	if m.queryNorm != nil {
		q, k = attn.Norm("q_norm", q, *m.queryNorm), attn.Norm("k_norm", k, *m.queryNorm)
	}
	q, k = rotate(attn, q, k, m.rope(layer))
	attend := m.attend
	attend.Window = m.window(layer)
	return attn.Attend(q, k, v, attend)
}
