package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("gpt_neox", gptNeoX) }

func gptNeoX(c *Config, g *graph.Builder) *graph.Node {
	a := multiHeadAxes(c, g, sizes{50432, sized{"hidden_size", 6144}, sized{"num_attention_heads", 64}})
	norm := layerNorm(c.nonNegative("layer_norm_eps", 1e-5))
	projection := graph.LinearSpec{Biased: c.Bool("attention_bias", true)}
	feedForward := mlp{
		up: "mlp.dense_h_to_4h", down: "mlp.dense_4h_to_h", spec: biased,
		inner: g.Axis("MLP", c.width("intermediate_size", 24576)), fn: c.Activation("hidden_act", "gelu"),
	}
	parallel := c.Bool("use_parallel_residual", true)
	r := c.rotary(a.heads.Unit, c.Size("max_position_embeddings", 2048), defaultTheta)
	r.theta, r.share = c.positive("rotary_emb_base", defaultTheta), c.fraction("rotary_pct", 0.25)
	rope, context := r.build()
	g.SetContext(context)
	g.Ignore(".attention.bias", ".attention.masked_bias", ".inv_freq")

	body := g.Base("gpt_neox")
	tokens := body.Embed("embed_in", a.vocab, a.hidden)
	x := tokens
	for _, l := range body.Layers("layers", c.layers("num_hidden_layers", 44)) {
		q, k, v := a.fusedQKV(l, "attention.query_key_value", l.Norm("input_layernorm", x, norm), a.heads.Size, projection)
		q, k = rotate(l, q, k, rope)
		attended := l.Linear("attention.dense", l.Attend(q, k, v, graph.Attend{}), a.hidden, projection)
		if parallel {
			x = l.Add(x, attended, feedForward.apply(l, l.Norm("post_attention_layernorm", x, norm)))
		} else {
			x = l.Add(x, attended)
			x = l.Add(x, feedForward.apply(l, l.Norm("post_attention_layernorm", x, norm)))
		}
	}
	g.Alias("embed_out", "lm_head") // its name within transformers 5
	return head{name: "embed_out"}.apply(c, g, body.Norm("final_layer_norm", x, norm), tokens, a.vocab)
}
