package models

import (
	"math"

	"github.com/cleave/cleave/models/graph"
)

func init() { Register("gpt2", gpt2) }

func gpt2(c *Config, g *graph.Builder) *graph.Node {
	c.refuseIfSet("add_cross_attention")
	a := multiHeadAxes(c, g, sizes{
		50257, sized{c.spelling("hidden_size", "n_embd"), 768}, sized{c.spelling("num_attention_heads", "n_head"), 12},
	})
	conv1D := graph.LinearSpec{Biased: true, Transposed: true}
	norm := layerNorm(c.nonNegative("layer_norm_epsilon", 1e-5))
	feedForward := mlp{
		up: "mlp.c_fc", down: "mlp.c_proj", spec: conv1D,
		inner: g.Axis("MLP", c.width("n_inner", 4*a.hidden.Size)), fn: c.Activation("activation_function", "gelu_new"),
	}
	scale := 1.0
	if c.Bool("scale_attn_weights", true) {
		scale /= math.Sqrt(float64(a.heads.Unit))
	}
	scaleByLayer := c.Bool("scale_attn_by_inverse_layer_idx", false)
	positions := c.width(c.spelling("max_position_embeddings", "n_positions"), 1024)
	g.SetContext(positions)
	g.Ignore(".attn.bias", ".attn.masked_bias")

	body := g.Base("transformer")
	tokens := body.Embed("wte", a.vocab, a.hidden)
	x := body.Add(tokens, body.EmbedPositions("wpe", positions, 0, a.hidden))
	for i, l := range body.Layers("h", c.layers(c.spelling("num_hidden_layers", "n_layer"), 12)) {
		attend := graph.Attend{Scale: scale}
		if scaleByLayer {
			attend.Scale /= float64(i + 1)
		}
		q, k, v := a.fusedQKV(l, "attn.c_attn", l.Norm("ln_1", x, norm), 1, conv1D)
		x = l.Add(x, l.Linear("attn.c_proj", l.Attend(q, k, v, attend), a.hidden, conv1D))
		x = l.Add(x, feedForward.apply(l, l.Norm("ln_2", x, norm)))
	}
	return tiedHead.apply(c, g, body.Norm("ln_f", x, norm), tokens, a.vocab)
}
