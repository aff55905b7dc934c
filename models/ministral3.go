package models

import "github.com/cleave/cleave/models/graph"

func init() { provide(ministral3, "ministral3") }

func ministral3(c *Config, g *graph.Builder) *graph.Node {
	c.preset("rope_parameters", map[string]any{
		"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 16384.0,
		"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
	})
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 131072, hidden: 4096, inner: 14336, layers: 34, heads: 32, kvHeads: 8, headSize: 128, positions: 262144, eps: 1e-5,
	})
	window, params := slidingWindow(c, 0), m.rotary.params
	forKeys := m.readRope(g)
	forQueries := forKeys
	params.require("llama_4_scaling_beta", "original_max_position_embeddings")
	forQueries.Growth, forQueries.GrowEvery = params.nonNegative("llama_4_scaling_beta", 0), params.Size("original_max_position_embeddings", 1)
	m.mix = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node {
		attn := l.Scope("self_attn")
		q, k, v := m.project(attn, x)
		return attn.Linear("o_proj", attn.Attend(attn.Rope(q, forQueries), attn.Rope(k, forKeys), v, graph.Attend{Window: window}), m.hidden, unbiased)
	}
	return m.build(c, g)
}
