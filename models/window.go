package models

import (
	"math"
	"slices"
)

// slidingWindow returns the number of keys that a token sees, or 0 for all of them.
func slidingWindow(c *Config, fallback int) int {
	if c.isNull("sliding_window") {
		return 0
	}
	return c.Size("sliding_window", fallback)
}

func everyLayer[T any](value T) func(layer int) T { return func(int) T { return value } }

// windowsByLayer gives the window to the layers that layer_types marks, or without that list to
// the layers from `first` on.
func windowsByLayer(c *Config, layers, window, first int) func(layer int) int {
	return windowsOf(c, window, layerKinds(c, "layer_types", layers, func(layer int) string {
		return kindIf(window > 0 && layer >= first, slidingAttention, fullAttention)
	}, fullAttention, slidingAttention))
}

// windowsOf gives the window to the layers of its kind.
func windowsOf(c *Config, window int, kinds []string) func(layer int) int {
	if window == 0 && slices.Contains(kinds, slidingAttention) {
		c.failf("layer_types has sliding_attention, but sliding_window is off")
	}
	return func(layer int) int {
		if kinds[layer] == slidingAttention {
			return window
		}
		return 0
	}
}

// qwenWindow is the sliding window of the Qwen families, whose configs carry one even when unused.
func qwenWindow(c *Config) int {
	if !c.Bool("use_sliding_window", false) {
		return 0
	}
	return slidingWindow(c, 4096)
}

func qwenWindows(c *Config, layers int) func(layer int) int {
	return windowsByLayer(c, layers, qwenWindow(c), c.whole("max_window_layers", 28, 0, math.MaxInt32))
}
