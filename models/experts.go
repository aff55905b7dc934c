package models

import (
	"strings"

	"github.com/cleave/cleave/models/graph"
)

// maxExperts bounds the experts of all layers together. Qwen3-235B has 12,032.
const maxExperts = 1 << 17

var usualExpert = graph.Expert{Gate: "gate_proj", Up: "up_proj", Down: "down_proj"}

// mixture is a router and the experts that it chooses among, which lie in a scope's "experts".
type mixture struct {
	scope   string
	names   graph.Expert
	choices *graph.Axis
	experts graph.Experts
}

// read sets the number of experts and how many of them a token uses.
func (m mixture) read(c *Config, g *graph.Builder, layers int, count, topK sized) mixture {
	if count.size > maxExperts/layers {
		c.invalid(count.key, "fewer experts")
		count.size = 1
	}
	m.choices = g.Axis("experts", count.size)
	m.experts.TopK = c.whole(topK.key, topK.size, 1, count.size)
	return m
}

// sized reads a size and remembers its key.
func (c *Config) sized(key string, fallback int) sized { return sized{key, c.Size(key, fallback)} }

func perToken(fallback int) sized { return sized{"num_experts_per_tok", fallback} }

// apply has a router called "gate".
func (m mixture) apply(l *graph.Builder, x *graph.Node) *graph.Node {
	return m.routed(l, x, l.Linear(m.scope+".gate", x, m.choices, unbiased))
}

func (m mixture) routed(l *graph.Builder, x, logits *graph.Node) *graph.Node {
	experts := strings.TrimPrefix(m.scope+".experts", ".")
	mixed := l.Experts(experts, x, logits, m.names, m.experts)
	// The layout within transformers 5, and so that of a state_dict().
	if m.names.Gate == "" {
		l.StackExperts(mixed, experts+".up_proj", experts+".down_proj")
	} else {
		l.StackExperts(mixed, experts+".gate_up_proj", experts+".down_proj")
	}
	return mixed
}

// sigmoidDefaults are a family's values for the keys of DeepSeek-V3's experts.
type sigmoidDefaults struct {
	count, topK, inner, groups, topGroups int
	scale                                 float64
}

func readSigmoidMixture(c *Config, g *graph.Builder, scope string, layers int, fn graph.Activation, d sigmoidDefaults) mixture {
	c.requireValue("scoring_func", "sigmoid")
	c.requireValue("topk_method", "noaux_tc")
	return mixture{scope: scope, names: usualExpert, experts: graph.Experts{
		Inner: g.Axis("expert MLP", c.width("moe_intermediate_size", d.inner)), Fn: fn, Renormalize: !c.isNull("norm_topk_prob") && c.Bool("norm_topk_prob", true),
		Routing: graph.Routing{
			Sigmoid: true, Bias: scope + ".gate.e_score_correction_bias", Scale: c.positive("routed_scaling_factor", d.scale),
			Groups: c.Size("n_group", d.groups), TopGroups: c.Size("topk_group", d.topGroups),
		},
	}}.read(c, g, layers, c.sized(c.spelling("num_local_experts", "n_routed_experts"), d.count), perToken(d.topK))
}
