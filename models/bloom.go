package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("bloom", bloom) }

// bloom sets no context: ALiBi has no last position, and the config names none.
func bloom(c *Config, g *graph.Builder) *graph.Node {
	if c.Bool("slow_but_exact", false) && c.Size("pretraining_tp", 1) > 1 {
		c.Refuse("slow_but_exact", "with pretraining_tp above 1, transformers drops two biases a layer")
	}
	a := multiHeadAxes(c, g, sizes{
		250880, sized{c.spelling("n_embed", "hidden_size"), 64}, sized{c.spelling("num_attention_heads", "n_head"), 8},
	})
	norm := layerNorm(c.nonNegative("layer_norm_epsilon", 1e-5))
	feedForward := mlp{
		up: "mlp.dense_h_to_4h", down: "mlp.dense_4h_to_h", spec: biased,
		inner: g.Axis("MLP", 4*a.hidden.Size), fn: graph.GELUTanh,
	}
	attend := graph.Attend{Slopes: alibiSlopes(a.heads.Size, alibiBiasMax)}
	normedResidual := c.Bool("apply_residual_connection_post_layernorm", false)
	branch := func(l *graph.Builder, name string, x *graph.Node) (residual, normed *graph.Node) {
		if normed = l.Norm(name, x, norm); normedResidual {
			return normed, normed
		}
		return x, normed
	}

	body := g.Base("transformer")
	tokens := body.Embed("word_embeddings", a.vocab, a.hidden)
	x := body.Norm("word_embeddings_layernorm", tokens, norm)
	for _, l := range body.Layers("h", c.layers(c.spelling("num_hidden_layers", "n_layer"), 2)) {
		residual, normed := branch(l, "input_layernorm", x)
		q, k, v := a.fusedQKV(l, "self_attention.query_key_value", normed, a.heads.Size, biased)
		x = l.Add(residual, l.Linear("self_attention.dense", l.Attend(q, k, v, attend), a.hidden, biased))
		residual, normed = branch(l, "post_attention_layernorm", x)
		x = l.Add(residual, feedForward.apply(l, normed))
	}
	return tiedHead.apply(c, g, body.Norm("ln_f", x, norm), tokens, a.vocab)
}
