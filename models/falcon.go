package models

import "github.com/cleave/cleave/models/graph"

func init() {
	Register("falcon", falcon)
	// The model types under which the 7B and the 40B were first published.
	Register("RefinedWebModel", falcon)
	Register("RefinedWeb", falcon)
}

func falcon(c *Config, g *graph.Builder) *graph.Node {
	s := sizes{
		65024, sized{c.spelling("n_embed", "hidden_size"), 4544}, sized{c.spelling("num_attention_heads", "n_head"), 71},
	}.read(c)
	kv, parallel, twoNorms := falconLayout(c, s.heads)
	a := s.axes(c, g, kv, s.headSize(c))
	linear := graph.LinearSpec{Biased: c.Bool("bias", false)}
	norm := layerNorm(c.nonNegative("layer_norm_epsilon", 1e-5))
	feedForward := mlp{
		up: "mlp.dense_h_to_4h", down: "mlp.dense_4h_to_h", spec: linear,
		inner: g.Axis("MLP", c.width("ffn_hidden_size", 4*a.hidden.Size)), fn: c.Activation("activation", "gelu"),
	}
	var attend graph.Attend
	var rope graph.Rope
	if c.Bool("alibi", false) {
		attend.Slopes, attend.CoarseSlopes = alibiSlopes(a.heads.Size, alibiBiasMax), true
	} else {
		var context int
		rope, context = c.Rope(a.heads.Unit, c.Size("max_position_embeddings", 2048))
		g.SetContext(context)
	}
	attention := func(l *graph.Builder, x *graph.Node) *graph.Node {
		// All three layouts are one block for each KV head: its query heads, its key, its value.
		q, k, v := a.fusedQKV(l, "self_attention.query_key_value", x, a.kv.Size, linear)
		q, k = rotate(l, q, k, rope)
		return l.Linear("self_attention.dense", l.Attend(q, k, v, attend), a.hidden, linear)
	}
	g.Ignore(".inv_freq")

	body := g.Base("transformer")
	tokens := body.Embed("word_embeddings", a.vocab, a.hidden)
	x := tokens
	for _, l := range body.Layers("h", c.layers(c.spelling("num_hidden_layers", "n_layer"), 32)) {
		switch {
		case twoNorms:
			x = l.Add(x, attention(l, l.Norm("ln_attn", x, norm)), feedForward.apply(l, l.Norm("ln_mlp", x, norm)))
		case parallel:
			normed := l.Norm("input_layernorm", x, norm)
			x = l.Add(x, attention(l, normed), feedForward.apply(l, normed))
		default:
			x = l.Add(x, attention(l, l.Norm("input_layernorm", x, norm)))
			x = l.Add(x, feedForward.apply(l, l.Norm("post_attention_layernorm", x, norm)))
		}
	}
	return tiedHead.apply(c, g, body.Norm("ln_f", x, norm), tokens, a.vocab)
}

// falconLayout reads the KV heads and how a layer joins attention and MLP.
func falconLayout(c *Config, heads sized) (kv sized, parallel, twoNorms bool) {
	modelType := c.String("model_type", "")
	// These default to true, but to false in the first configs and when they are null.
	flag := func(key string) bool { return c.Bool(key, modelType == "falcon" && !c.isNull(key)) }
	grouped := c.Bool("new_decoder_architecture", modelType == "RefinedWeb")
	parallel = flag("parallel_attn") || modelType == "RefinedWeb"
	norms := c.whole("num_ln_in_parallel_attn", 0, 1, 2)
	kvKey := c.spelling("num_kv_heads", "n_head_kv")
	kv = sized{kvKey, c.heads(kvKey, heads.size)}
	switch {
	case grouped && !parallel:
		c.Refuse("parallel_attn", "new_decoder_architecture is always parallel")
	case grouped:
		twoNorms = norms != 1
	case parallel && norms == 2:
		c.Refuse("num_ln_in_parallel_attn", "two norms need new_decoder_architecture")
	case flag("multi_query"):
		kv.size = 1
	case kv.size != heads.size:
		c.Refuse(kvKey, "grouped KV heads need new_decoder_architecture")
	}
	return kv, parallel, twoNorms
}
