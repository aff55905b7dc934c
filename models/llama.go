package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("llama", llama) }

func llama(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 32000, hidden: 4096, inner: 11008, layers: 32, heads: 32, positions: 2048, eps: 1e-6,
	})
	if !c.Has("head_dim") {
		c.divides(sized{"num_attention_heads", m.heads.Size}, sized{"hidden_size", m.hidden.Size})
	}
	m.readAttentionBias(c)
	m.dense.spec.Biased = c.Bool("mlp_bias", false)
	return m.build(c, g)
}
