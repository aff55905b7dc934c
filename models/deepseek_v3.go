package models

import (
	"fmt"

	"github.com/cleave/cleave/models/graph"
)

func init() { provide(deepSeekV3, "deepseek_v3", "kimi_k2") }

func deepSeekV3(c *Config, g *graph.Builder) *graph.Node {
	m := readLatentLike(c, g, llamaDefaults{vocab: 129280, hidden: 7168, inner: 18432, layers: 61, heads: 128, positions: 4096, eps: 1e-6},
		latentDefaults{queryRank: 1536, plain: 128, value: 128})
	readDeepSeekExperts(c, g, m, sparseFrom(c, 3), sigmoidDefaults{count: 256, topK: 8, inner: 2048, groups: 8, topGroups: 4, scale: 2.5})
	return m.build(c, g)
}

func sparseFrom(c *Config, fallback int) func(layer int) bool {
	c.requireValue("moe_layer_freq", 1.0)
	first := c.whole("first_k_dense_replace", fallback, 0, maxLayers)
	return func(layer int) bool { return layer >= first }
}

// readDeepSeekExperts reads routed and shared experts, and the first of the layers that guess further tokens.
func readDeepSeekExperts(c *Config, g *graph.Builder, m *llamaLike, isSparse func(layer int) bool, d sigmoidDefaults) {
	const mostShared = 64
	guessers := c.whole(c.spelling("num_mtp_layers", "num_nextn_predict_layers"), 1, 0, maxLayers)
	for i := range guessers {
		g.Scope(c.body).Skip(fmt.Sprintf("layers.%d.", m.layers+i))
	}
	if guessers > 0 {
		m.guesser = &guesser{
			scope: fmt.Sprintf("%s.layers.%d", c.body, m.layers), tokenNorm: "enorm", hiddenNorm: "hnorm", merge: "eh_proj", headNorm: "shared_head.norm",
			copies: []string{"embed_tokens.", "shared_head.head."}, like: m.layers - 1,
		}
	}
	sparse, count := readSigmoidMixture(c, g, "mlp", m.layers, m.dense.fn, d), c.whole("n_shared_experts", 1, 0, mostShared)
	if count == 0 {
		m.feedForwardWhere(isSparse, func(l *graph.Builder, x *graph.Node) *graph.Node {
			l.Skip("mlp.shared_experts.") // transformers saves them, with no elements
			return sparse.apply(l, x)
		})
		return
	}
	shared := gatedMLP("mlp.shared_experts", g.Axis("shared MLP", count*sparse.experts.Inner.Size), m.dense.fn)
	m.feedForwardWhere(isSparse, func(l *graph.Builder, x *graph.Node) *graph.Node {
		return l.Add(shared.apply(l, x), sparse.apply(l, x))
	})
}
