// Package models turns a Hugging Face config.json into a graph. Each family is one function that
// names tensors and axes and knows nothing of ranks. A program can add its own with [Register].
package models

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/models/graph"
)

// ErrUnsupported is matched by the errors for an unknown family and for a refused option.
var ErrUnsupported = errors.New("not supported")

// A Family adds a model's operations to g and returns the logits. It need not check for errors:
// c and g keep their first one for [Build] to return.
type Family func(c *Config, g *graph.Builder) *graph.Node

var (
	familiesMu sync.RWMutex
	families   = map[string]Family{}
)

// Register adds the family of the configs with this model_type. It panics if there is one already.
func Register(modelType string, family Family) {
	familiesMu.Lock()
	defer familiesMu.Unlock()
	if family == nil {
		panic("models: Register of a nil family for " + modelType)
	}
	if families[modelType] != nil {
		panic("models: Register called twice for " + modelType)
	}
	families[modelType] = family
}

// Families returns the registered model types, sorted.
func Families() []string {
	familiesMu.RLock()
	defer familiesMu.RUnlock()
	return slices.Sorted(maps.Keys(families))
}

func lookup(modelType string) Family {
	familiesMu.RLock()
	defer familiesMu.RUnlock()
	return families[modelType]
}

// Build returns the graph that a config.json describes. Tensors are the names in the checkpoint,
// or nil when they are not known; they settle the few things that a config can leave open.
func Build(configJSON []byte, tensors []string) (*graph.Graph, error) {
	var parsed any
	if err := jsonfile.UnmarshalKeepingNaN(configJSON, &parsed); err != nil {
		return nil, err
	}
	values, ok := parsed.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("the config is %s, want an object", describe(parsed))
	}
	c := &Config{values: values, source: &source{tensors: tensors}}
	c.require("model_type")
	family := lookup(c.String("model_type", ""))
	if family == nil {
		c.Refuse("model_type", "known: "+strings.Join(Families(), ", "))
		return nil, c.err
	}
	// transformers applies these to every family.
	if !c.Bool("is_causal", true) {
		c.Refuse("is_causal", "attention is always causal")
	}
	c.refuseIfSet("per_layer_config", "pruned_heads")
	if file := c.String("transformers_weights", "model.safetensors"); strings.TrimSuffix(file, ".index.json") != "model.safetensors" {
		c.Refuse("transformers_weights", "name the file model.safetensors, and remove the key")
	}

	g := graph.NewBuilder()
	logits := family(c, g)
	if c.err != nil {
		return nil, c.err
	}
	return g.Finish(logits)
}
