package models

import "github.com/cleave/cleave/models/graph"

// deltaNet is Qwen's gated DeltaNet layer.
type deltaNet struct {
	// gates has one number for each value head.
	keys, values, gates *graph.Axis
	convolution         graph.ConvolutionSpec
	eps                 float64
}

// A deltaProjection returns q, k and v, the gate z of the output, and then b and a.
type deltaProjection func(d deltaNet, l *graph.Builder, x *graph.Node) []*graph.Node

func readDeltaNet(c *Config, g *graph.Builder, m *llamaLike) deltaNet {
	keys := sized{"linear_num_key_heads", c.heads("linear_num_key_heads", 16)}
	values := sized{"linear_num_value_heads", c.heads("linear_num_value_heads", 32)}
	c.divides(keys, values)
	return deltaNet{
		keys:        g.Heads("DeltaNet key heads", keys.size, c.headSize("linear_key_head_dim", 128)),
		values:      g.Heads("DeltaNet value heads", values.size, c.headSize("linear_value_head_dim", 128)),
		gates:       g.Axis("DeltaNet gates", values.size),
		convolution: graph.ConvolutionSpec{Taps: c.whole("linear_conv_kernel_dim", 4, 1, graph.MaxTaps), Fn: m.dense.fn},
		eps:         m.norm.Eps,
	}
}

func (d deltaNet) projectApart(l *graph.Builder, x *graph.Node) []*graph.Node {
	return append(l.Fused("in_proj_qkv", x, 1, unbiased, d.keys, d.keys, d.values),
		l.Linear("in_proj_z", x, d.values, unbiased), l.Linear("in_proj_b", x, d.gates, unbiased), l.Linear("in_proj_a", x, d.gates, unbiased))
}

func (d deltaNet) projectByKeyHead(l *graph.Builder, x *graph.Node) []*graph.Node {
	return append(l.Fused("in_proj_qkvz", x, d.keys.Size, unbiased, d.keys, d.keys, d.values, d.values),
		l.Fused("in_proj_ba", x, d.keys.Size, unbiased, d.gates, d.gates)...)
}

func (d deltaNet) apply(l *graph.Builder, x *graph.Node, project deltaProjection) *graph.Node {
	parts := project(d, l, x)
	qkv, z, b, a := l.Convolve("conv1d", d.convolution, parts[:3]...), parts[3], parts[4], parts[5]
	read := l.Recur(qkv[0], qkv[1], qkv[2], a, b, graph.Recur{LogRate: "A_log", StepBias: "dt_bias"})
	gated := l.Gate(z, l.Norm("norm", read, graph.NormSpec{Eps: d.eps, PerUnit: true}), graph.SiLU)
	return l.Linear("out_proj", gated, x.Axis, unbiased)
}
