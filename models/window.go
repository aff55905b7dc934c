package models

import (
	"fmt"
	"math"
)

// slidingWindow returns the number of keys that a token sees, or 0 for all of them.
func slidingWindow(c *Config, fallback int) int {
	if c.isNull("sliding_window") {
		return 0
	}
	return c.Size("sliding_window", fallback)
}

func everyLayer(window int) func(layer int) int { return func(int) int { return window } }

// windowsByLayer gives the window to the layers that layer_types marks, or without that list to
// the layers from `first` on.
func windowsByLayer(c *Config, layers, window, first int) func(layer int) int {
	want := fmt.Sprintf("a list of %d names, one for each layer", layers)
	kinds := list[string](c, "layer_types", want)
	if c.Has("layer_types") && len(kinds) != layers {
		c.invalid("layer_types", want)
		kinds = nil
	}
	for _, kind := range kinds {
		switch {
		case kind != "full_attention" && kind != "sliding_attention":
			c.failf("layer_types: %s is %w", describe(kind), ErrUnsupported)
		case kind == "sliding_attention" && window == 0:
			c.failf("layer_types has sliding_attention, but sliding_window is off")
		}
	}
	return func(layer int) int {
		if kinds == nil && layer >= first || kinds != nil && kinds[layer] == "sliding_attention" {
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
