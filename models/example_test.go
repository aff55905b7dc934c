package models_test

import (
	"fmt"

	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

func init() { models.Register("olmo2", olmo2) }

// olmo2 is like Llama, with its norms after attention and the MLP, and on queries and keys.
func olmo2(c *models.Config, g *graph.Builder) *graph.Node {
	if c.Bool("tie_word_embeddings", false) {
		c.Refuse("tie_word_embeddings", "")
	}
	width, count := c.Size("hidden_size", 4096), c.Size("num_attention_heads", 32)
	hidden := g.Axis("hidden", width)
	vocab := g.Axis("vocabulary", c.Size("vocab_size", 50304))
	inner := g.Axis("MLP", c.Size("intermediate_size", 11008))
	heads := g.Heads("query heads", count, width/count)
	kv := g.Heads("KV heads", c.Size("num_key_value_heads", count), heads.Unit)
	norm := graph.NormSpec{Eps: c.Float("rms_norm_eps", 1e-5)}
	fn := c.Activation("hidden_act", "silu")
	rope, context := c.Rope(heads.Unit, c.Size("max_position_embeddings", 2048))
	g.SetContext(context)
	var plain graph.LinearSpec

	body := g.Base("model")
	x := body.Embed("embed_tokens", vocab, hidden)
	for _, l := range body.Layers("layers", c.Size("num_hidden_layers", 32)) {
		attn, mlp := l.Scope("self_attn"), l.Scope("mlp")
		q := l.Rope(attn.Norm("q_norm", attn.Linear("q_proj", x, heads, plain), norm), rope)
		k := l.Rope(attn.Norm("k_norm", attn.Linear("k_proj", x, kv, plain), norm), rope)
		mixed := l.Attend(q, k, attn.Linear("v_proj", x, kv, plain), graph.Attend{})
		x = l.Add(x, l.Norm("post_attention_layernorm", attn.Linear("o_proj", mixed, hidden, plain), norm))
		gated := l.Gate(mlp.Linear("gate_proj", x, inner, plain), mlp.Linear("up_proj", x, inner, plain), fn)
		x = l.Add(x, l.Norm("post_feedforward_layernorm", mlp.Linear("down_proj", gated, hidden, plain), norm))
	}
	return g.Linear("lm_head", body.Norm("norm", x, norm), vocab, plain)
}

// A family registered from init is there in every rank process.
func ExampleRegister() {
	g, err := models.Build([]byte(`{"model_type": "olmo2", "num_hidden_layers": 2, "vocab_size": 1000}`), nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(g.Logits().Axis.Width(), "logits, context of", g.Context)

	_, err = models.Build([]byte(`{"model_type": "olmo2", "hidden_act": "mish"}`), nil)
	fmt.Println(err)
	// Output:
	// 1000 logits, context of 2048
	// hidden_act = "mish" is not supported
}
