package models

import (
	"fmt"

	"github.com/cleave/cleave/models/graph"
)

func init() { provide(smolLM3, "smollm3") }

func smolLM3(c *Config, g *graph.Builder) *graph.Node {
	m := readLlamaLike(c, g, llamaDefaults{
		vocab: 128256, hidden: 2048, inner: 11008, layers: 36, heads: 16, kvHeads: 4, positions: 32768, eps: 1e-6, theta: 2e6, tied: true,
	})
	m.readAttentionBias(c)
	m.dense.spec.Biased = c.Bool("mlp_bias", false)

	want := fmt.Sprintf("a list of %d zeros and ones", m.layers)
	listed, interval := list[float64](c, "no_rope_layers", want), c.Size("no_rope_layer_interval", 4)
	if c.Has("no_rope_layers") && len(listed) < m.layers {
		c.invalid("no_rope_layers", want)
		listed = nil
	}
	turns := func(layer int) bool {
		return listed == nil && (layer+1)%interval != 0 || listed != nil && listed[layer] != 0
	}
	rope, window := m.readRope(g), slidingWindow(c, 0)
	m.rope = func(layer int) graph.Rope { return map[bool]graph.Rope{true: rope}[turns(layer)] }
	m.window = windowsOf(c, window, layerKinds(c, "layer_types", m.layers, func(layer int) string {
		return kindIf(c.Bool("use_sliding_window", false) && window > 0 && !turns(layer), slidingAttention, fullAttention)
	}, fullAttention, slidingAttention))
	return m.build(c, g)
}
