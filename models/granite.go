package models

import (
	"slices"

	"github.com/cleave/cleave/models/graph"
)

func init() {
	provide(granite, "granite")
	provide(graniteMoE, "granitemoe", "granitemoeshared")
	provide(graniteHybrid, "granitemoehybrid")
}

func granite(c *Config, g *graph.Builder) *graph.Node {
	m := readGranite(c, g)
	m.dense.spec.Biased = c.Bool("mlp_bias", false)
	return m.build(c, g)
}

func graniteMoE(c *Config, g *graph.Builder) *graph.Node {
	if c.String("model_type", "") == "granitemoe" {
		delete(c.values, "shared_intermediate_size")
	}
	return readGraniteMoE(c, g, 0).build(c, g)
}

func graniteHybrid(c *Config, g *graph.Builder) *graph.Node {
	m := readGraniteMoE(c, g, 1024)
	c.requireValue("normalization_function", "rmsnorm")
	if !choice(c, "position_embedding_type", "nope", map[string]bool{"nope": false, "rope": true}) {
		m.rope = everyLayer(graph.Rope{})
		g.SetContext(m.rotary.positions)
	}
	kinds := layerKinds(c, c.spelling("layers_block_type", "layer_types"), m.layers, everyLayer(linearAttention), linearAttention, fullAttention)
	if !slices.Contains(kinds, linearAttention) {
		return m.build(c, g)
	}
	heads, inner := c.sized("mamba_n_heads", 128), sized{"mamba_expand × hidden_size", c.width("mamba_expand", 2) * m.hidden.Size}
	if c.divides(heads, inner); c.values["mamba_d_head"] != "auto" {
		c.requireValue("mamba_d_head", float64(inner.size/heads.size))
	}
	recurrent := mamba{
		heads: heads, groups: c.sized("mamba_n_groups", 1), headSize: inner.size / heads.size, stateSize: c.headSize("mamba_d_state", 256),
		spec: graph.LinearSpec{Biased: c.Bool("mamba_proj_bias", false)}, eps: m.norm.Eps,
		convolution: graph.ConvolutionSpec{Taps: c.whole("mamba_d_conv", 4, 1, graph.MaxTaps), Biased: c.Bool("mamba_conv_bias", true), Fn: m.dense.fn},
	}.read(c, g)
	m.mix = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		if kinds[layer] == linearAttention {
			return recurrent.apply(l.Scope("mamba"), x)
		}
		return m.attention(layer, l, x)
	}
	return m.build(c, g)
}

func readGranite(c *Config, g *graph.Builder) *llamaLike {
	m := readLlamaLike(c, g, llamaDefaults{vocab: 32000, hidden: 4096, inner: 11008, layers: 32, heads: 32, positions: 2048, eps: 1e-6})
	m.readAttentionBias(c)
	m.attend.Scale, m.embeddingScale = c.positive("attention_multiplier", 1), c.positive("embedding_multiplier", 1)
	m.branchScale, m.logitScale = c.positive("residual_multiplier", 1), 1/c.positive("logits_scaling", 1)
	return m
}

// readGraniteMoE has experts, a shared MLP, or the sum of both.
func readGraniteMoE(c *Config, g *graph.Builder, sharedByDefault int) *llamaLike {
	m := readGranite(c, g)
	var branches []func(l *graph.Builder, x *graph.Node) *graph.Node
	count := sized{"num_local_experts", c.whole("num_local_experts", 8, 0, maxExperts)}
	if width := c.whole("shared_intermediate_size", sharedByDefault, 0, maxWidth); width > 0 || count.size == 0 {
		const widening = "shared_mlp.input_linear"
		branches = append(branches, mlp{gate: widening, up: widening, down: "shared_mlp.output_linear", inner: g.Axis("shared MLP", width), fn: m.dense.fn}.apply)
	}
	if count.size > 0 {
		sparse := mixture{
			scope: "block_sparse_moe", names: usualExpert, experts: graph.Experts{Inner: m.dense.inner, Fn: m.dense.fn, Renormalize: true},
		}.read(c, g, m.layers, count, perToken(2))
		branches = append(branches, func(l *graph.Builder, x *graph.Node) *graph.Node {
			mixed := sparse.routed(l, x, l.Linear("block_sparse_moe.router.layer", x, sparse.choices, unbiased))
			l.StackExperts(mixed, "block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight")
			l.Alias("block_sparse_moe.router.layer", "block_sparse_moe.router")
			return mixed
		})
	}
	m.feedForward = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node {
		if len(branches) == 1 {
			if count.size > 0 {
				l.Skip("shared_mlp.") // transformers may save it, with no elements
			}
			return branches[0](l, x)
		}
		return l.Add(branches[0](l, x), branches[1](l, x))
	}
	return m
}
