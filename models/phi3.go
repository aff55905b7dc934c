package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("phi3", phi3) }

// Early Phi-3 configs call longrope "su" or "yarn".
var phi3RopeKinds = map[string]ropeKind{"default": plainRope, "longrope": longRope, "su": longRope, "yarn": longRope}

func phi3(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 32064, hidden: 3072, inner: 8192, layers: 32, heads: 32, positions: 4096, eps: 1e-5,
	})
	m.partialRope = true
	m.rotary.kind = choice(m.rotary.params, m.rotary.kindKey(), "default", phi3RopeKinds)
	m.rotary.trained = c.Size("original_max_position_embeddings", 4096)
	m.window = everyLayer(slidingWindow(c, 0))
	m.project = func(attn *graph.Builder, x *graph.Node) (q, k, v *graph.Node) {
		return m.fusedQKV(attn, "qkv_proj", x, 1, unbiased)
	}
	m.dense.gate, m.dense.up = "mlp.gate_up_proj", "mlp.gate_up_proj"
	return m.build(c, g)
}
