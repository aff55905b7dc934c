package models

import (
	"math"

	"github.com/cleave/cleave/models/graph"
)

const gemma4Text = "gemma4_text"

func init() { provide(gemma4, gemma4Text) }

func gemma4(c *Config, g *graph.Builder) *graph.Node {
	m := readGemma(c, g, llamaDefaults{vocab: 262144, layers: 30, positions: 131072})
	g.AliasScope(c.body, "model.language_model")
	// The last layers read the keys and values of earlier ones.
	firstShared := m.layers - c.whole("num_kv_shared_layers", 0, 0, m.layers-1)
	readGemma4Attention(c, g, m, firstShared)

	wide := m.dense
	if c.Bool("use_double_wide_mlp", false) {
		wide.inner = g.Axis("wide MLP", 2*m.dense.inner.Size)
	}
	m.feedForward = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		return map[bool]mlp{false: m.dense, true: wide}[layer >= firstShared].apply(l, l.Norm("pre_feedforward_layernorm", x, m.norm))
	}
	if c.Bool("enable_moe_block", false) {
		addGemma4Experts(c, g, m)
	}
	if size := c.whole("hidden_size_per_layer_input", 256, 0, graph.MaxHeadSize); size > 0 {
		addLayerInputs(c, g, m, size)
	}
	block := m.block
	m.block = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		return l.Weigh(block(layer, l, x), graph.Weigh{Factors: "layer_scalar", Single: true})
	}
	return m.build(c, g)
}

// addGemma4Experts puts experts beside the dense MLP.
func addGemma4Experts(c *Config, g *graph.Builder, m *llamaLike) {
	innerKey := c.spelling("expert_intermediate_size", "moe_intermediate_size")
	c.require("num_experts", "top_k_experts", innerKey)
	sparse := mixture{names: usualExpert, experts: graph.Experts{
		Inner: g.Axis("expert MLP", c.width(innerKey, 1)), Fn: m.dense.fn, Renormalize: true, Routing: graph.Routing{Scales: "router.per_expert_scale"},
	}}.read(c, g, m.layers, c.sized("num_experts", 1), sized{"top_k_experts", 1})
	dense := m.feedForward
	m.feedForward = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		unit := l.Scale(l.Norm("router.norm", x, graph.NormSpec{Eps: m.norm.Eps, Unweighted: true}), 1/m.embeddingScale)
		logits := l.Linear("router.proj", l.Weigh(unit, graph.Weigh{Factors: "router.scale"}), sparse.choices, unbiased)
		first, second := dense(layer, l, x), sparse.routed(l, l.Norm("pre_feedforward_layernorm_2", x, m.norm), logits)
		return l.Add(l.Norm("post_feedforward_layernorm_1", first, m.norm), l.Norm("post_feedforward_layernorm_2", second, m.norm))
	}
}

// addLayerInputs ends each layer with a small embedding of its own.
func addLayerInputs(c *Config, g *graph.Builder, m *llamaLike, size int) {
	body, all, own := g.Scope(c.body), g.Heads("layers' inputs", m.layers, size), g.Axis("layer's input", size)
	vocab, block := g.Axis("layers' vocabulary", c.width("vocab_size_per_layer_input", 262144)), m.block
	var inputs *graph.Node
	m.block = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		if layer == 0 {
			projected := body.Scale(body.Linear("per_layer_model_projection", x, all, unbiased), 1/m.embeddingScale)
			embedded := body.Scale(body.Embed("embed_tokens_per_layer", vocab, all), math.Sqrt(float64(size)))
			inputs = body.Scale(body.Add(embedded, body.Norm("per_layer_projection_norm", projected, m.perHead())), 1/math.Sqrt2)
		}
		x = block(layer, l, x)
		gated := l.Gate(l.Linear("per_layer_input_gate", x, own, unbiased), l.Head(inputs, layer, own), m.dense.fn)
		return l.Add(x, l.Norm("post_per_layer_input_norm", l.Linear("per_layer_projection", gated, m.hidden, unbiased), m.norm))
	}
}
