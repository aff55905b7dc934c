package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("opt", opt) }

// optFirstPosition is the row of position 0, left over from fairseq's padding.
const optFirstPosition = 2

func opt(c *Config, g *graph.Builder) *graph.Node {
	a := multiHeadAxes(c, g, sizes{50272, sized{"hidden_size", 768}, sized{"num_attention_heads", 12}})
	linear := graph.LinearSpec{Biased: c.Bool("enable_bias", true)}
	affine := c.Bool("layer_norm_elementwise_affine", true)
	norm := graph.NormSpec{Centered: true, Eps: 1e-5, Biased: affine, Unweighted: !affine}
	feedForward := mlp{
		up: "fc1", down: "fc2", spec: linear,
		inner: g.Axis("MLP", c.width("ffn_dim", 3072)), fn: c.Activation("activation_function", "relu"),
	}
	attention := func(l *graph.Builder, x *graph.Node) *graph.Node {
		q, k, v := a.separateQKV(l.Scope("self_attn"), x, linear)
		return l.Linear("self_attn.out_proj", l.Attend(q, k, v, graph.Attend{}), a.hidden, linear)
	}
	preNorm := c.Bool("do_layer_norm_before", true)
	embedding := a.hidden
	if width := c.width("word_embed_proj_dim", a.hidden.Size); width != a.hidden.Size {
		embedding = g.Axis("embedding", width)
	}
	positions := c.width("max_position_embeddings", 2048)
	g.SetContext(positions)
	g.Ignore("decoder.version")

	body := g.Base("model").Scope("decoder")
	tokens := body.Embed("embed_tokens", a.vocab, embedding)
	x := tokens
	if embedding != a.hidden {
		x = body.Linear("project_in", x, a.hidden, unbiased)
	}
	x = body.Add(x, body.EmbedPositions("embed_positions", positions, optFirstPosition, a.hidden))
	for _, l := range body.Layers("layers", c.layers("num_hidden_layers", 12)) {
		if preNorm {
			x = l.Add(x, attention(l, l.Norm("self_attn_layer_norm", x, norm)))
			x = l.Add(x, feedForward.apply(l, l.Norm("final_layer_norm", x, norm)))
		} else {
			x = l.Norm("self_attn_layer_norm", l.Add(x, attention(l, x)), norm)
			x = l.Norm("final_layer_norm", l.Add(x, feedForward.apply(l, x)), norm)
		}
	}
	if c.Bool("_remove_final_layer_norm", false) {
		g.Ignore("decoder.final_layer_norm.weight", "decoder.final_layer_norm.bias")
	} else if preNorm {
		x = body.Norm("final_layer_norm", x, norm)
	}
	if embedding != a.hidden {
		x = body.Linear("project_out", x, embedding, unbiased)
	}
	return tiedHead.apply(c, g, x, tokens, a.vocab)
}
