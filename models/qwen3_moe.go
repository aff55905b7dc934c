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
	m.normalizeHeads()
	m.window = everyLayer(qwenWindow(c))
	if sparse, isSparse := qwenMixture(c, g, m, qwenExperts{count: 128, topK: 8, inner: 768}); isSparse != nil {
		sparse.experts.Renormalize = c.Bool("norm_topk_prob", false)
		m.feedForwardWhere(isSparse, sparse.apply)
	}
	return m.build(c, g)
}

// qwenExperts are a family's defaults.
type qwenExperts struct{ count, topK, inner int }

// qwenMixture returns the experts and a test for the layers that have them, which is nil if none has.
func qwenMixture(c *Config, g *graph.Builder, m *llamaLike, d qwenExperts) (mixture, func(layer int) bool) {
	countKey := c.spelling("num_local_experts", "num_experts")
	count := c.whole(countKey, d.count, 0, maxExperts)
	if count == 0 {
		return mixture{}, nil
	}
	sparse := mixture{
		scope: "mlp", names: usualExpert,
		experts: graph.Experts{Inner: g.Axis("expert MLP", c.width("moe_intermediate_size", d.inner)), Fn: m.dense.fn},
	}.read(c, g, m.layers, sized{countKey, count}, perToken(d.topK))
	step := c.Size("decoder_sparse_step", 1)
	denseLayers := list[float64](c, "mlp_only_layers", "a list of layer numbers")
	return sparse, func(layer int) bool { return (layer+1)%step == 0 && !slices.Contains(denseLayers, float64(layer)) }
}
