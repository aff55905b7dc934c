package models

import "github.com/cleave/cleave/models/graph"

func init() {
	provide(func(c *Config, g *graph.Builder) *graph.Node { return readOLMo(c, g).build(c, g) }, "olmo2")
	provide(olmo3, "olmo3")
}

func olmo3(c *Config, g *graph.Builder) *graph.Node {
	const theta = 500000 // transformers takes this for windowed layers, whatever rope_theta says
	m := readOLMo(c, g)
	kinds := fullEvery(c, m.layers, 4, slidingAttention)
	m.window = windowsOf(c, slidingWindow(c, 4096), kinds)
	m.readRopes(g, kinds, c.positive("rope_theta", theta), theta)
	return m.build(c, g)
}

// readOLMo has its norms after attention and the MLP, and across all queries and all keys.
func readOLMo(c *Config, g *graph.Builder) *llamaLike {
	m := readLlamaLike(c, g, llamaDefaults{vocab: 50304, hidden: 4096, inner: 11008, layers: 32, heads: 32, positions: 2048, eps: 1e-5})
	m.readAttentionBias(c)
	m.queryNorm = &m.norm
	m.block = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		x = l.Add(x, l.Norm("post_attention_layernorm", m.mix(layer, l, x), m.norm))
		return l.Add(x, l.Norm("post_feedforward_layernorm", m.dense.apply(l, x), m.norm))
	}
	return m
}
