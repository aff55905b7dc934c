package models

import (
	"cmp"
	"fmt"
	"slices"
)

// The kinds of layer, in transformers' words.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	linearAttention  = "linear_attention"
)

var olderKinds = map[string]string{"attention": fullAttention, "mamba": linearAttention}

// layerKinds returns the list under a key, which may name only the known kinds, or else asks usual for each layer.
func layerKinds(c *Config, key string, layers int, usual func(layer int) string, known ...string) []string {
	want := fmt.Sprintf("a list of %d names, one for each layer", layers)
	listed, kinds := list[string](c, key, want), make([]string, layers)
	if c.Has(key) && len(listed) != layers {
		c.invalid(key, want)
		listed = nil
	}
	for layer := range kinds {
		if kinds[layer] = usual(layer); listed == nil {
			continue
		}
		if kind := cmp.Or(olderKinds[listed[layer]], listed[layer]); slices.Contains(known, kind) {
			kinds[layer] = kind
		} else {
			c.failf("%s%s: %s is %w", c.path, key, describe(listed[layer]), ErrUnsupported)
		}
	}
	return kinds
}

// fullEvery reads layer_types, by default with one layer of full attention after each period−1 of another kind.
func fullEvery(c *Config, layers, period int, other string) []string {
	return layerKinds(c, "layer_types", layers, func(layer int) string {
		return kindIf((layer+1)%period == 0, fullAttention, other)
	}, fullAttention, other)
}

func kindIf(condition bool, kind, otherwise string) string {
	if condition {
		return kind
	}
	return otherwise
}
