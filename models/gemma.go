package models

import (
	"math"

	"github.com/cleave/cleave/models/graph"
)

func init() {
	provide(gemma2, "gemma2")
	provide(gemma3, "gemma3_text")
}

func gemma2(c *Config, g *graph.Builder) *graph.Node {
	m := readGemma(c, g, llamaDefaults{vocab: 256000, layers: 26, positions: 8192})
	m.norm.OnePlus, m.attend.Scale = true, gemmaScoreScale(c)
	m.attend.SoftCap, m.logitCap = c.optional("attn_logit_softcapping", 50), c.optional("final_logit_softcapping", 30)
	m.window = windowsOf(c, slidingWindow(c, 4096), fullEvery(c, m.layers, 2, slidingAttention))
	return m.build(c, g)
}

func gemma3(c *Config, g *graph.Builder) *graph.Node {
	m := readGemma(c, g, llamaDefaults{vocab: 262208, layers: 26, positions: 131072})
	c.refuseIfSet("attn_logit_softcapping") // transformers reads it and then leaves it out
	m.norm.OnePlus, m.attend.Scale = true, gemmaScoreScale(c)
	m.normalizeHeads()
	kinds := fullEvery(c, m.layers, c.Size("sliding_window_pattern", 6), slidingAttention)
	m.window = windowsOf(c, slidingWindow(c, 4096), kinds)
	m.readRopes(g, kinds, c.positive("rope_theta", 1e6), c.positive("rope_local_base_freq", 1e4))
	g.SetContext(m.rotary.positions) // it counts the scaling in
	return m.build(c, g)
}

func gemmaScoreScale(c *Config) float64 {
	return 1 / math.Sqrt(c.positive("query_pre_attn_scalar", 256))
}

// readGemma reads what the generations share: scaled embeddings, and a norm on both sides of each branch.
func readGemma(c *Config, g *graph.Builder, d llamaDefaults) *llamaLike {
	d.hidden, d.inner, d.heads, d.kvHeads, d.headSize, d.eps, d.tied = 2304, 9216, 8, 4, 256, 1e-6, true
	m := readLlamaLike(c, g, d)
	if c.values["use_bidirectional_attention"] != "vision" {
		c.refuseIfSet("use_bidirectional_attention")
	}
	m.readAttentionBias(c)
	m.dense.fn = c.Activation("hidden_activation", "gelu_pytorch_tanh")
	m.embeddingScale, m.logitCap = math.Sqrt(float64(m.hidden.Size)), c.optional("final_logit_softcapping", 0)
	m.block = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		x = l.Add(x, l.Norm("post_attention_layernorm", m.mix(layer, l, l.Norm("input_layernorm", x, m.norm)), m.norm))
		return l.Add(x, l.Norm("post_feedforward_layernorm", m.feedForward(layer, l, x), m.norm))
	}
	m.feedForward = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node {
		return m.dense.apply(l, l.Norm("pre_feedforward_layernorm", x, m.norm))
	}
	return m
}
