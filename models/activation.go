package models

import "github.com/cleave/cleave/models/graph"

var activations = map[string]graph.Activation{
	"silu":              graph.SiLU,
	"swish":             graph.SiLU,
	"gelu":              graph.GELU,
	"gelu_python":       graph.GELU,
	"gelu_new":          graph.GELUTanh,
	"gelu_fast":         graph.GELUTanh,
	"gelu_accurate":     graph.GELUTanh,
	"gelu_pytorch_tanh": graph.GELUTanh,
	"gelu_python_tanh":  graph.GELUTanh,
	"quick_gelu":        graph.QuickGELU,
	"relu":              graph.ReLU,
	"relu2":             graph.ReLUSquared,
	"tanh":              graph.Tanh,
	"sigmoid":           graph.Sigmoid,
	"linear":            graph.Identity,
}

// Activation returns the function that key names, in transformers' words, such as "gelu_new".
func (c *Config) Activation(key, fallback string) graph.Activation {
	return choice(c, key, fallback, activations)
}
