package models

import "github.com/cleave/cleave/models/graph"

// Limits far above any real model. They bound what a config can make Build allocate.
const (
	maxWidth  = 1 << 24
	maxHeads  = 1 << 12
	maxLayers = 1 << 12
)

var (
	biased   = graph.LinearSpec{Biased: true}
	unbiased = graph.LinearSpec{}
)

func (c *Config) width(key string, fallback int) int  { return c.whole(key, fallback, 1, maxWidth) }
func (c *Config) heads(key string, fallback int) int  { return c.whole(key, fallback, 1, maxHeads) }
func (c *Config) layers(key string, fallback int) int { return c.whole(key, fallback, 1, maxLayers) }

// sized is a size and the key that gave it, for errors about two sizes that disagree.
type sized struct {
	key  string
	size int
}

// axes are the axes that every family has.
type axes struct {
	vocab, hidden, heads, kv *graph.Axis
}

// sizes are the lengths of a model's axes. Before read, they are a family's keys and defaults.
type sizes struct {
	vocab         int
	hidden, heads sized
}

// read replaces the defaults by the config's values.
func (s sizes) read(c *Config) sizes {
	s.vocab = c.width("vocab_size", s.vocab)
	s.hidden.size = c.width(s.hidden.key, s.hidden.size)
	s.heads.size = c.heads(s.heads.key, s.heads.size)
	return s
}

// headSize shares the hidden features equally among the heads.
func (s sizes) headSize(c *Config) int {
	c.divides(s.heads, s.hidden)
	return s.roundedHeadSize(c)
}

// roundedHeadSize is headSize for a family whose heads together may be narrower than the model.
func (s sizes) roundedHeadSize(c *Config) int {
	size := s.hidden.size / s.heads.size
	if size < 1 || size > graph.MaxHeadSize {
		c.failf("heads of %d features (%s / %s) are %w (1 to %d)",
			size, s.hidden.key, s.heads.key, ErrUnsupported, graph.MaxHeadSize)
	}
	return size
}

func (s sizes) axes(c *Config, g *graph.Builder, kv sized, headSize int) axes {
	c.divides(kv, s.heads)
	return axes{
		vocab:  g.Axis("vocabulary", s.vocab),
		hidden: g.Axis("hidden", s.hidden.size),
		heads:  g.Heads("query heads", s.heads.size, headSize),
		kv:     g.Heads("KV heads", kv.size, headSize),
	}
}

// multiHeadAxes reads the axes of a model with a KV head for every query head.
func multiHeadAxes(c *Config, g *graph.Builder, defaults sizes) axes {
	s := defaults.read(c)
	return s.axes(c, g, s.heads, s.headSize(c))
}

func (c *Config) divides(part, total sized) {
	if total.size%part.size != 0 {
		c.failf("%s (%d) is not a multiple of %s (%d)", total.key, total.size, part.key, part.size)
	}
}

// fusedQKV projects x with one tensor of the given number of [Q | K | V] blocks.
func (a axes) fusedQKV(l *graph.Builder, name string, x *graph.Node, blocks int, spec graph.LinearSpec) (q, k, v *graph.Node) {
	parts := l.Fused(name, x, blocks, spec, a.heads, a.kv, a.kv)
	return parts[0], parts[1], parts[2]
}

// separateQKV projects x with q_proj, k_proj and v_proj.
func (a axes) separateQKV(l *graph.Builder, x *graph.Node, spec graph.LinearSpec) (q, k, v *graph.Node) {
	return l.Linear("q_proj", x, a.heads, spec), l.Linear("k_proj", x, a.kv, spec), l.Linear("v_proj", x, a.kv, spec)
}

// mlp is down(fn(up x)), or down(fn(gate x) · up x) if it names a gate. A gate that is up shares its tensor.
type mlp struct {
	gate, up, down string
	inner          *graph.Axis
	fn             graph.Activation
	spec           graph.LinearSpec
}

func (m mlp) apply(l *graph.Builder, x *graph.Node) *graph.Node {
	return l.Linear(m.down, m.widen(l, x), x.Axis, m.spec)
}

func (m mlp) widen(l *graph.Builder, x *graph.Node) *graph.Node {
	switch m.gate {
	case "":
		return l.Act(l.Linear(m.up, x, m.inner, m.spec), m.fn)
	case m.up:
		halves := l.Fused(m.up, x, 1, m.spec, m.inner, m.inner)
		return l.Gate(halves[0], halves[1], m.fn)
	}
	return l.Gate(l.Linear(m.gate, x, m.inner, m.spec), l.Linear(m.up, x, m.inner, m.spec), m.fn)
}

// gatedMLP has the usual names within a scope.
func gatedMLP(scope string, inner *graph.Axis, fn graph.Activation) mlp {
	return mlp{gate: scope + ".gate_proj", up: scope + ".up_proj", down: scope + ".down_proj", inner: inner, fn: fn}
}

func (c *Config) headSize(key string, fallback int) int {
	return c.whole(key, fallback, 1, graph.MaxHeadSize)
}

func layerNorm(eps float64) graph.NormSpec {
	return graph.NormSpec{Centered: true, Biased: true, Eps: eps}
}

// head is the projection onto the vocabulary.
type head struct {
	name          string
	tiedByDefault bool
	spec          graph.LinearSpec
}

var (
	tiedHead   = head{name: "lm_head", tiedByDefault: true}
	untiedHead = head{name: "lm_head"}
)

func (h head) apply(c *Config, g *graph.Builder, x, embedding *graph.Node, vocab *graph.Axis) *graph.Node {
	if c.Bool("tie_word_embeddings", h.tiedByDefault) {
		return g.TiedHead(h.name, x, embedding, h.spec.Biased)
	}
	return g.Linear(h.name, x, vocab, h.spec)
}
