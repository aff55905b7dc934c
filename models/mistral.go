package models

import "github.com/cleave/cleave/models/graph"

func init() {
	Register("mistral", mistral)
	Register("ministral", mistral) // as transformers saves a Mistral that has layer_types
}

func mistral(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 32000, hidden: 4096, inner: 14336, layers: 32, heads: 32, kvHeads: 8, positions: 131072, eps: 1e-6,
	})
	m.window = windowsByLayer(c, m.layers, slidingWindow(c, 4096), 0)
	return m.build(c, g)
}
