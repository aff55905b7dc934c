package models

import "github.com/cleave/cleave/models/graph"

func init() {
	Register("qwen3", qwen3)
	provide(qwen3VL, "qwen3_vl_text")
}

// qwen3VL has three position axes, which on text are equal.
func qwen3VL(c *Config, g *graph.Builder) *graph.Node {
	c.preset("max_position_embeddings", 128000.0)
	c.preset("rope_theta", 500000.0)
	c.refuseIfSet("use_sliding_window")
	return qwen3(c, g)
}

func qwen3(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 151936, hidden: 4096, inner: 22016, layers: 32, heads: 32, kvHeads: 32, headSize: 128,
		positions: 32768, eps: 1e-6,
	})
	m.readAttentionBias(c)
	m.normalizeHeads()
	m.window = qwenWindows(c, m.layers)
	return m.build(c, g)
}
