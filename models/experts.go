package models

import "github.com/cleave/cleave/models/graph"

// maxExperts bounds the experts of all layers together. Qwen3-235B has 12,032.
const maxExperts = 1 << 17

// mixture is a router called "gate" and the experts that it chooses among.
type mixture struct {
	scope   string
	names   graph.Expert
	choices *graph.Axis
	experts graph.Experts
}

// read sets the number of experts and how many of them a token uses.
func (m mixture) read(c *Config, g *graph.Builder, layers int, count sized, topK int) mixture {
	if count.size > maxExperts/layers {
		c.invalid(count.key, "fewer experts")
		count.size = 1
	}
	m.choices = g.Axis("experts", count.size)
	m.experts.TopK = c.whole("num_experts_per_tok", topK, 1, count.size)
	return m
}

func (m mixture) apply(l *graph.Builder, x *graph.Node) *graph.Node {
	router := m.scope + ".gate"
	mixed := l.Experts(m.scope+".experts", x, l.Linear(router, x, m.choices, unbiased), m.names, m.experts)
	// The layout within transformers 5, and so that of a state_dict().
	l.Alias(router, "mlp.gate")
	l.StackExperts(mixed, "mlp.experts.gate_up_proj", "mlp.experts.down_proj")
	return mixed
}
