package models

import "github.com/cleave/cleave/models/graph"

func init() {
	provide(glm4MoE, "glm4_moe")
	provide(glm4MoELite, "glm4_moe_lite")
}

func glm4MoE(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{vocab: 151552, hidden: 4096, inner: 10944, layers: 46, heads: 96, kvHeads: 8, positions: 131072, eps: 1e-5})
	m.qkv.Biased = c.Bool("attention_bias", false)
	m.partialRope, m.rotary.share = true, c.fraction("partial_rotary_factor", 0.5)
	if c.Bool("use_qk_norm", false) {
		m.normalizeHeads()
	}
	readDeepSeekExperts(c, g, m, sparseFrom(c, 1), sigmoidDefaults{count: 128, topK: 8, inner: 1408, groups: 1, topGroups: 1, scale: 1})
	return m.build(c, g)
}

func glm4MoELite(c *Config, g *graph.Builder) *graph.Node {
	m := readLatentLike(c, g, llamaDefaults{vocab: 154880, hidden: 2048, inner: 10240, layers: 47, heads: 20, positions: 202752, eps: 1e-5},
		latentDefaults{queryRank: 768, plain: 192, value: 256})
	if !c.Has("mlp_layer_types") {
		c.requireValue("first_k_dense_replace", 1.0) // transformers does not read it
	}
	kinds := layerKinds(c, "mlp_layer_types", m.layers, func(layer int) string { return kindIf(layer == 0, "dense", "sparse") }, "dense", "sparse")
	isSparse := func(layer int) bool { return kinds[layer] == "sparse" }
	readDeepSeekExperts(c, g, m, isSparse, sigmoidDefaults{count: 64, topK: 4, inner: 1536, groups: 1, topGroups: 1, scale: 1.8})
	return m.build(c, g)
}
