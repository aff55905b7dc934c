package models

import (
	"math"
	"reflect"

	"github.com/cleave/cleave/models/graph"
)

// mamba is a Mamba-2 layer. A family fills the fields down to eps, and calls read.
type mamba struct {
	heads, groups       sized
	headSize, stateSize int
	spec                graph.LinearSpec
	convolution         graph.ConvolutionSpec
	eps                 float64

	inner, shared, steps *graph.Axis
	recur                graph.Recur
}

func (m mamba) read(c *Config, g *graph.Builder) mamba {
	c.divides(m.groups, m.heads)
	m.inner, m.shared = g.Heads("Mamba heads", m.heads.size, m.headSize), g.Heads("Mamba groups", m.groups.size, m.stateSize)
	m.steps, m.recur = g.Axis("Mamba steps", m.heads.size), graph.Recur{LogRate: "A_log", StepBias: "dt_bias", Skip: "D"}
	m.recur.LeastStep, m.recur.MostStep = stepLimits(c, c.spelling("mamba_dt_limit", "time_step_limit"))
	return m
}

func stepLimits(c *Config, key string) (least, most float64) {
	const want = "two rising numbers from 0 on"
	limits := get(c, key, []any{0.0, math.MaxFloat64}, want, func(limits []any) bool { return len(limits) == 2 })
	if reflect.DeepEqual(limits[1], map[string]any{"__float__": "Infinity"}) { // as transformers 5 writes it
		limits[1] = math.MaxFloat64
	}
	least, isNumber := limits[0].(float64)
	if most, _ = limits[1].(float64); !isNumber || least < 0 || most < least || most == 0 {
		c.invalid(key, want)
	}
	return min(least, math.MaxFloat32), min(most, math.MaxFloat32)
}

func (m mamba) apply(l *graph.Builder, x *graph.Node) *graph.Node {
	parts := l.Fused("in_proj", x, 1, m.spec, m.inner, m.inner, m.shared, m.shared, m.steps)
	z, xbc, step := parts[0], l.Convolve("conv1d", m.convolution, parts[1:4]...), parts[4]
	gated := l.Gate(z, l.Recur(xbc[2], xbc[1], xbc[0], step, nil, m.recur), graph.SiLU)
	return l.Linear("out_proj", l.Norm("norm", gated, graph.NormSpec{Eps: m.eps, Groups: m.groups.size}), x.Axis, m.spec)
}
