package models

import "github.com/cleave/cleave/models/graph"

func init() { Register("mixtral", mixtral) }

func mixtral(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 32000, hidden: 4096, inner: 14336, layers: 32, heads: 32, kvHeads: 8, positions: 131072,
		eps: 1e-5, theta: 1e6,
	})
	m.window = everyLayer(slidingWindow(c, 0))
	countKey := c.spelling("num_experts", "num_local_experts")
	sparse := mixture{
		scope:   "block_sparse_moe",
		names:   graph.Expert{Gate: "w1", Up: "w3", Down: "w2"},
		experts: graph.Experts{Inner: m.dense.inner, Fn: m.dense.fn, Renormalize: true},
	}.read(c, g, m.layers, c.sized(countKey, 8), perToken(2))
	m.feedForward = func(_ int, l *graph.Builder, x *graph.Node) *graph.Node {
		mixed := sparse.apply(l, x)
		// transformers 5 has another name for the block.
		l.Alias("block_sparse_moe.gate", "mlp.gate")
		l.StackExperts(mixed, "mlp.experts.gate_up_proj", "mlp.experts.down_proj")
		return mixed
	}
	return m.build(c, g)
}
