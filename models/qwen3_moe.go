package models

import (
	"slices"

	"github.com/cleave/cleave/models/graph"
)

func init() { Register("qwen3_moe", qwen3MoE) }

func qwen3MoE(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 151936, hidden: 2048, inner: 6144, layers: 24, heads: 32, kvHeads: 4, positions: 32768, eps: 1e-6,
	})
	m.readAttentionBias(c)
	m.headNorms = true
	m.window = everyLayer(qwenWindow(c))

	countKey := c.spelling("num_local_experts", "num_experts")
	count := c.whole(countKey, 128, 0, maxExperts)
	if count == 0 {
		return m.build(c, g)
	}
	sparse := mixture{
		scope: "mlp",
		names: graph.Expert{Gate: "gate_proj", Up: "up_proj", Down: "down_proj"},
		experts: graph.Experts{
			Inner: g.Axis("expert MLP", c.width("moe_intermediate_size", 768)), Fn: m.dense.fn,
			Renormalize: c.Bool("norm_topk_prob", false),
		},
	}.read(c, g, m.layers, sized{countKey, count}, 8)
	step := c.Size("decoder_sparse_step", 1)
	denseLayers := list[float64](c, "mlp_only_layers", "a list of layer numbers")
	m.feedForward = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		if (layer+1)%step != 0 || slices.Contains(denseLayers, float64(layer)) {
			return m.dense.apply(l, x)
		}
		return sparse.apply(l, x)
	}
	return m.build(c, g)
}
