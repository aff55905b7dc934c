// Package testgraph builds models that no family describes.
package testgraph

import (
	"fmt"
	"math/rand/v2"

	"github.com/cleave/cleave/models/graph"
)

// LowRank is one layer whose 32 heads come from a narrow layer and a norm.
func LowRank(g *graph.Builder) *graph.Node {
	vocabulary, hidden, narrow, inner := g.Axis("vocabulary", 100), g.Axis("hidden", 64), g.Axis("narrow", 24), g.Axis("MLP", 96)
	heads, kv := g.Heads("query heads", 32, 8), g.Heads("KV heads", 32, 8)
	plain, norm := graph.LinearSpec{}, graph.NormSpec{Eps: 1e-5}
	x := g.Embed("embed", vocabulary, hidden)
	latent := g.Norm("latent_norm", g.Linear("down", x, narrow, plain), norm)
	mixed := g.Attend(g.Linear("q", latent, heads, plain), g.Linear("k", latent, kv, plain), g.Linear("v", latent, kv, plain), graph.Attend{})
	x = g.Add(x, g.Linear("o", mixed, hidden, plain))
	x = g.Add(x, g.Linear("mlp_down", g.Act(g.Linear("mlp_up", x, inner, plain), graph.SiLU), hidden, plain))
	return g.Linear("head", g.Norm("norm", x, norm), vocabulary, plain)
}

// Random draws a small model from a seed. Its vocabulary has at least 8 tokens, and its context 256.
func Random(g *graph.Builder, seed uint64) *graph.Node {
	d := &drawer{Builder: g, Rand: rand.New(rand.NewPCG(seed, 1))}
	g.SetContext(256)
	vocabulary, hidden := g.Axis("vocabulary", 8+d.IntN(30)), d.axis()
	tokens := g.Embed(d.name(), vocabulary, hidden)
	x := tokens
	if d.coin() {
		x = g.Add(x, g.EmbedPositions(d.name(), 256, d.IntN(3), hidden))
	}
	for range 1 + d.IntN(3) {
		input, branches := d.norm(x, false), []*graph.Node{}
		for range 1 + d.IntN(2) {
			branch := []func(*graph.Node) *graph.Node{d.attention, d.attention, d.chain, d.experts}[d.IntN(4)]
			branches = append(branches, d.decorate(branch(input)))
		}
		x = g.Add(x, branches...)
	}
	if x = d.norm(x, false); d.coin() {
		return d.decorate(g.TiedHead(d.name(), x, tokens, d.coin()))
	}
	return d.decorate(d.linear(x, vocabulary))
}

type drawer struct {
	*graph.Builder
	*rand.Rand
	names int
}

func (d *drawer) coin() bool { return d.IntN(2) == 0 }

func (d *drawer) name() string {
	d.names++
	return fmt.Sprint("t", d.names)
}

func (d *drawer) axis() *graph.Axis { return d.Axis(d.name(), 3+d.IntN(24)) }

func (d *drawer) spec() graph.LinearSpec {
	return graph.LinearSpec{Biased: d.coin(), Transposed: d.IntN(4) == 0}
}

func (d *drawer) linear(x *graph.Node, out *graph.Axis) *graph.Node {
	return d.Linear(d.name(), x, out, d.spec())
}

func (d *drawer) norm(x *graph.Node, perUnit bool) *graph.Node {
	return d.Norm(d.name(), x, graph.NormSpec{Centered: d.coin(), Biased: d.coin(), Unweighted: d.IntN(4) == 0, PerUnit: perUnit, Eps: 1e-2})
}

// decorate may apply an operation that keeps the axis.
func (d *drawer) decorate(x *graph.Node) *graph.Node {
	switch d.IntN(10) {
	case 0:
		return d.Scale(x, 0.7)
	case 1:
		return d.Clamp(x, 0.8)
	case 2:
		return d.Act(x, graph.Tanh)
	case 3:
		return d.norm(x, false)
	case 4:
		return d.norm(x, x.Axis.Unit > 1)
	}
	return x
}

// detour leads x through up to `most` new axes.
func (d *drawer) detour(x *graph.Node, most int) *graph.Node {
	for range d.IntN(most + 1) {
		axis := d.axis()
		y := d.linear(x, axis)
		switch d.IntN(5) {
		case 0:
			y = d.Gate(y, d.linear(x, axis), graph.Tanh)
		case 1:
			y = d.Add(y, d.linear(x, axis))
		}
		x = d.decorate(y)
	}
	return x
}

func (d *drawer) chain(x *graph.Node) *graph.Node { return d.linear(d.detour(x, 3), x.Axis) }

func (d *drawer) attention(x *graph.Node) *graph.Node {
	size, shared := 2*(1+d.IntN(3)), 1+d.IntN(4)
	heads, kv := d.Heads(d.name(), shared*(1+d.IntN(3)), size), d.Heads(d.name(), shared, size)
	var qkv []*graph.Node
	if latent := d.detour(x, 2); d.coin() {
		qkv = d.Fused(d.name(), latent, []int{1, shared}[d.IntN(2)], d.spec(), heads, kv, kv)
	} else {
		qkv = []*graph.Node{d.linear(d.detour(x, 1), heads), d.linear(latent, kv), d.linear(latent, kv)}
	}
	q, k, v := d.decorate(qkv[0]), d.decorate(qkv[1]), d.decorate(qkv[2])
	if d.IntN(4) == 0 {
		q = d.Add(q, d.linear(x, heads))
	}
	if rope := (graph.Rope{Frequencies: []float32{0.3}}); d.coin() {
		q, k = d.Rope(q, rope), d.Rope(k, rope)
	}
	attend := graph.Attend{Window: []int{0, 0, 2, 70}[d.IntN(4)]}
	for i := 0; i < heads.Size && size == 4; i++ {
		attend.Slopes = append(attend.Slopes, 1/float32(1+i))
	}
	mixed := d.Attend(q, k, v, attend)
	if d.coin() {
		mixed = d.Gate(d.linear(x, heads), mixed, graph.Tanh)
	}
	return d.chain(d.linear(d.decorate(mixed), x.Axis))
}

func (d *drawer) experts(x *graph.Node) *graph.Node {
	count := 2 + d.IntN(4)
	router := d.linear(d.detour(x, 1), d.Axis(d.name(), count))
	mixture := graph.Experts{Inner: d.axis(), Fn: graph.Tanh, TopK: 1 + d.IntN(count), Renormalize: d.coin()}
	return d.Experts(d.name(), x, router, graph.Expert{Gate: "gate", Up: "up", Down: "down"}, mixture)
}
