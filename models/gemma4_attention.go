package models

import (
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/cleave/cleave/models/graph"
)

// gemma4Heads are those of one kind of layer.
type gemma4Heads struct {
	queries, kv *graph.Axis
	rope        graph.Rope
	// keyIsValue takes the value from the key's projection.
	keyIsValue bool
	// key and value are the latest layer's.
	key, value *graph.Node
}

func readGemma4Attention(c *Config, g *graph.Builder, m *llamaLike, firstShared int) {
	kinds := fullEvery(c, m.layers, 6, slidingAttention)
	kinds[m.layers-1] = fullAttention // as transformers forces it
	m.window = windowsOf(c, slidingWindow(c, 512), kinds)
	c.preset("rope_parameters", map[string]any{fullAttention: map[string]any{"rope_type": "proportional", "partial_rotary_factor": 0.25}})
	full, sliding := readGemma4FullHeads(c, g, m, kinds), &gemma4Heads{queries: m.heads, kv: m.kv}
	rotary := m.rotary.ofKind(fullAttention, 1e6)
	if rotary.headSize = full.queries.Unit; rotary.params.String(rotary.kindKey(), "") == "proportional" {
		rotary.kind = proportionalRope
	} else {
		rotary = rotary.wholeHeads()
	}
	full.rope, _ = rotary.build()
	sliding.rope, _ = m.rotary.ofKind(slidingAttention, 1e4).wholeHeads().build()
	byKind := map[string]*gemma4Heads{fullAttention: full, slidingAttention: sliding}
	m.rope = func(layer int) graph.Rope { return byKind[kinds[layer]].rope }
	g.SetContext(m.rotary.positions)

	m.mix = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		attn, h := l.Scope("self_attn"), byKind[kinds[layer]]
		q := attn.Rope(attn.Norm("q_norm", attn.Linear("q_proj", x, h.queries, m.qkv), m.perHead()), m.rope(layer))
		if layer >= firstShared && h.key == nil {
			c.failf("%snum_kv_shared_layers leaves no layer of %s to read from", c.path, kinds[layer])
		}
		if layer >= firstShared && h.key != nil {
			attn.Skip("k_proj.", "v_proj.", "k_norm.") // Google's files still hold them
		} else {
			h.project(attn, x, m)
		}
		return attn.Linear("o_proj", attn.Attend(q, h.key, h.value, graph.Attend{Scale: 1, Window: m.window(layer)}), m.hidden, m.out)
	}
}

func (h *gemma4Heads) project(attn *graph.Builder, x *graph.Node, m *llamaLike) {
	key := attn.Linear("k_proj", x, h.kv, m.qkv)
	value := key
	if !h.keyIsValue {
		value = attn.Linear("v_proj", x, h.kv, m.qkv)
	}
	h.key = attn.Rope(attn.Norm("k_norm", key, m.perHead()), h.rope)
	h.value = attn.Norm("v_norm", value, graph.NormSpec{Eps: m.norm.Eps, PerUnit: true, Unweighted: true})
}

func readGemma4FullHeads(c *Config, g *graph.Builder, m *llamaLike, kinds []string) *gemma4Heads {
	h := &gemma4Heads{keyIsValue: c.Bool("attention_k_eq_v", false)}
	size, kv := c.headSize("global_head_dim", 512), sized{"num_global_key_value_heads", m.kv.Size}
	if h.keyIsValue {
		kv.size = c.heads(kv.key, kv.size)
	}
	if c.Has("per_layer_config") {
		full := fullLayersConfig(c, kinds)
		size, kv = full.headSize("head_dim", m.heads.Unit), sized{full.path + "num_key_value_heads", full.heads("num_key_value_heads", m.kv.Size)}
	}
	c.divides(kv, sized{"num_attention_heads", m.heads.Size})
	h.queries, h.kv = g.Heads("full layers' query heads", m.heads.Size, size), g.Heads("full layers' KV heads", kv.size, size)
	return h
}

// fullLayersConfig returns what per_layer_config says of all full layers. transformers 5 saves their heads so.
func fullLayersConfig(c *Config, kinds []string) *Config {
	layers, seen := c.object("per_layer_config"), 0
	full := layers.object("")
	for _, key := range slices.Sorted(maps.Keys(layers.values)) {
		layer, err := strconv.Atoi(key)
		if seen++; seen == 1 {
			full = layers.object(key)
		}
		other := slices.ContainsFunc(slices.Collect(maps.Keys(full.values)), func(key string) bool { return key != "head_dim" && key != "num_key_value_heads" })
		if err != nil || layer < 0 || layer >= len(kinds) || kinds[layer] != fullAttention || other || !reflect.DeepEqual(layers.values[key], full.values) {
			seen = -1
			break
		}
	}
	if seen != 0 && seen != len(slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool { return kind != fullAttention })) {
		c.Refuse("per_layer_config", "only the same head_dim and num_key_value_heads for all full layers")
	}
	return full
}
