package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("gptj", gptj) }

func gptj(c *Config, g *graph.Builder) *graph.Node {
	a := multiHeadAxes(c, g, sizes{
		50400, sized{c.spelling("hidden_size", "n_embd"), 4096}, sized{c.spelling("num_attention_heads", "n_head"), 16},
	})
	norm := layerNorm(c.nonNegative("layer_norm_epsilon", 1e-5))
	feedForward := mlp{
		up: "mlp.fc_in", down: "mlp.fc_out", spec: biased,
		inner: g.Axis("MLP", c.width("n_inner", 4*a.hidden.Size)), fn: c.Activation("activation_function", "gelu_new"),
	}
	turned := c.whole("rotary_dim", 64, 2, a.heads.Unit)
	if turned%2 != 0 || c.isNull("rotary_dim") {
		c.invalid("rotary_dim", "an even number")
	}
	rope := graph.Rope{Frequencies: frequencies(defaultTheta, turned), Interleaved: true}
	g.SetContext(c.Size(c.spelling("max_position_embeddings", "n_positions"), 2048))
	g.Ignore(".attn.bias", ".attn.masked_bias", ".attn.embed_positions")

	body := g.Base("transformer")
	tokens := body.Embed("wte", a.vocab, a.hidden)
	x := tokens
	for _, l := range body.Layers("h", c.layers(c.spelling("num_hidden_layers", "n_layer"), 28)) {
		normed := l.Norm("ln_1", x, norm)
		q, k, v := a.separateQKV(l.Scope("attn"), normed, unbiased)
		q, k = rotate(l, q, k, rope)
		attended := l.Linear("attn.out_proj", l.Attend(q, k, v, graph.Attend{}), a.hidden, unbiased)
		x = l.Add(x, attended, feedForward.apply(l, normed))
	}
	return head{name: "lm_head", spec: biased}.apply(c, g, body.Norm("ln_f", x, norm), tokens, a.vocab)
}
