package models

import "github.com/cleave/cleave/models/graph"

func init() { provide(gptOSS, "gpt_oss") }

func gptOSS(c *Config, g *graph.Builder) *graph.Node {
	c.preset("attention_bias", true)
	c.preset("rope_parameters", map[string]any{"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096.0})
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 201088, hidden: 2880, inner: 2880, layers: 36, heads: 64, kvHeads: 8, headSize: 64, positions: 131072, eps: 1e-5, theta: 150000,
	})
	m.readAttentionBias(c)
	m.attend.Sinks = "sinks"
	m.window = windowsOf(c, slidingWindow(c, 128), fullEvery(c, m.layers, 2, slidingAttention))

	c.requireValue("swiglu_alpha", 1.702)
	sparse := mixture{scope: "mlp", names: usualExpert, experts: graph.Experts{
		Inner: m.dense.inner, Fn: graph.QuickGELU, Renormalize: true, Biased: true, Limit: c.positive("swiglu_limit", 7),
	}}.read(c, g, m.layers, c.sized(c.spelling("num_experts", "num_local_experts"), 128), perToken(4))
	m.feedForward = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node {
		l.LayOut("mlp.experts.gate_up_proj", graph.StackLayout{Transposed: true, Alternate: true})
		l.LayOut("mlp.experts.gate_up_proj_bias", graph.StackLayout{Alternate: true})
		l.LayOut("mlp.experts.down_proj", graph.StackLayout{Transposed: true})
		return sparse.routed(l, x, l.Linear("mlp.router", x, sparse.choices, biased))
	}
	return m.build(c, g)
}
