package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("qwen2", qwen2) }

func qwen2(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 151936, hidden: 4096, inner: 22016, layers: 32, heads: 32, kvHeads: 32, positions: 32768, eps: 1e-6,
	})
	m.qkv = biased // no key announces these
	m.window = qwenWindows(c, m.layers)
	return m.build(c, g)
}
