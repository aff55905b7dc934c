package models

import (
	"slices"

	"github.com/cleave/cleave/models/graph"
)

func init() { provide(lfm2, "lfm2") }

func lfm2(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 65536, hidden: 2560, inner: 1, layers: 32, heads: 32, kvHeads: 8, positions: 128000, theta: 1e6, tied: true,
	})
	if c.Has("tie_embedding") {
		c.values["tie_word_embeddings"] = c.Bool("tie_embedding", true)
	}
	m.norm.Eps, m.finalNorm = c.nonNegative("norm_eps", 1e-5), "embedding_norm"
	m.dense = mlp{gate: "feed_forward.w1", up: "feed_forward.w3", down: "feed_forward.w2", inner: g.Axis("MLP", lfm2Width(c)), fn: graph.SiLU}
	full := list[float64](c, "full_attn_idxs", "a list of layer numbers")
	kinds := layerKinds(c, "layer_types", m.layers, func(layer int) string {
		return kindIf(!c.Has("full_attn_idxs") || slices.Contains(full, float64(layer)), fullAttention, "conv")
	}, fullAttention, "conv")

	channels, spec := g.Axis("channels", m.hidden.Size), graph.LinearSpec{Biased: c.Bool("conv_bias", false)}
	convolution := graph.ConvolutionSpec{Taps: c.whole("conv_L_cache", 3, 1, graph.MaxTaps), Biased: spec.Biased, Fn: graph.Identity}
	m.mix = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		if kinds[layer] == "conv" {
			bcx := l.Fused("conv.in_proj", x, 1, spec, channels, channels, channels)
			convolved := l.Convolve("conv.conv", convolution, l.Gate(bcx[0], bcx[2], graph.Identity))[0]
			return l.Linear("conv.out_proj", l.Gate(bcx[1], convolved, graph.Identity), m.hidden, spec)
		}
		attn := l.Scope("self_attn")
		q, k, v := m.project(attn, x)
		mixed := m.attendTo(layer, attn, attn.Norm("q_layernorm", q, m.perHead()), attn.Norm("k_layernorm", k, m.perHead()), v)
		return attn.Linear("out_proj", mixed, m.hidden, unbiased)
	}
	m.block = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		x = l.Add(x, m.mix(layer, l, l.Norm("operator_norm", x, m.norm)))
		return l.Add(x, m.dense.apply(l, l.Norm("ffn_norm", x, m.norm)))
	}
	return m.build(c, g)
}

func lfm2Width(c *Config) int {
	width := c.width(c.spelling("block_ff_dim", "intermediate_size"), 12288)
	if !c.Bool("block_auto_adjust_ff_dim", true) {
		return width
	}
	if width = 2 * width / 3; c.isNull("block_ffn_dim_multiplier") {
		return width
	}
	width = int(min(c.positive("block_ffn_dim_multiplier", 1)*float64(width), 2*maxWidth))
	multiple := c.width("block_multiple_of", 256)
	return (width + multiple - 1) / multiple * multiple
}
