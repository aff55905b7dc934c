package models

import (
	"maps"
	"slices"

	"github.com/cleave/cleave/models/graph"
)

func init() { provide(nemotronH, "nemotron_h") }

// nemotronH has layers of one norm and one mixer each, and no positions.
func nemotronH(c *Config, g *graph.Builder) *graph.Node {
	c.refuseIfSet("attention_bias", "sliding_window")
	s := sizes{131072, sized{"hidden_size", 4096}, sized{"num_attention_heads", 32}}.read(c)
	kv := sized{"num_key_value_heads", c.heads("num_key_value_heads", map[bool]int{false: 8, true: s.heads.size}[c.isNull("num_key_value_heads")])}
	a := s.axes(c, g, kv, c.headSize(c.spelling("head_dim", "attention_head_dim"), 128))
	norm, kinds := graph.NormSpec{Eps: c.nonNegative("layer_norm_epsilon", 1e-5)}, nemotronKinds(c)
	dense := mlp{
		up: "mixer.up_proj", down: "mixer.down_proj", inner: g.Axis("MLP", c.width("intermediate_size", 21504)),
		fn: c.Activation("mlp_hidden_act", "relu2"), spec: graph.LinearSpec{Biased: c.Bool("mlp_bias", false)},
	}
	recurrent := mamba{
		heads: c.sized("mamba_num_heads", 128), groups: c.sized(c.spelling("mamba_n_groups", "n_groups"), 8),
		headSize: c.headSize("mamba_head_dim", 64), stateSize: c.headSize("ssm_state_size", 128), spec: graph.LinearSpec{Biased: c.Bool("use_bias", false)}, eps: norm.Eps,
		convolution: graph.ConvolutionSpec{
			Taps:   c.whole(c.spelling("mamba_d_conv", "conv_kernel"), 4, 1, graph.MaxTaps),
			Biased: c.Bool(c.spelling("mamba_conv_bias", "use_conv_bias"), true), Fn: c.Activation("mamba_hidden_act", "silu"),
		},
	}.read(c, g)
	mixers := map[string]func(l *graph.Builder, x *graph.Node) *graph.Node{
		"mlp":           dense.apply,
		"moe":           nemotronExperts(c, g, max(len(kinds), 1), dense),
		linearAttention: func(l *graph.Builder, x *graph.Node) *graph.Node { return recurrent.apply(l.Scope("mixer"), x) },
		fullAttention: func(l *graph.Builder, x *graph.Node) *graph.Node {
			attn := l.Scope("mixer")
			q, k, v := a.separateQKV(attn, x, unbiased)
			return attn.Linear("o_proj", attn.Attend(q, k, v, graph.Attend{}), a.hidden, unbiased)
		},
	}

	g.SetContext(c.Size("max_position_embeddings", 4096))
	g.Skip("mtp.")
	g.AliasScope("backbone", "model")
	body := g.Base("backbone")
	tokens := body.Embed("embeddings", a.vocab, a.hidden)
	x := tokens
	for i, l := range body.Layers("layers", len(kinds)) {
		x = l.Add(x, mixers[kinds[i]](l, l.Norm("norm", x, norm)))
	}
	return untiedHead.apply(c, g, body.Norm("norm_f", x, norm), tokens, a.vocab)
}

func nemotronKinds(c *Config) (kinds []string) {
	byLetter := map[rune]string{'M': linearAttention, '*': fullAttention, '-': "mlp", 'E': "moe"}
	if key := c.spelling("layer_types", "layers_block_type"); c.Has(key) {
		return layerKinds(c, key, len(list[string](c, key, "a list of names")), everyLayer("mlp"), slices.Collect(maps.Values(byLetter))...)
	}
	for _, letter := range c.String("hybrid_override_pattern", "ME*-") {
		if byLetter[letter] == "" {
			c.Refuse("hybrid_override_pattern", "only M, *, - and E")
			return nil
		}
		kinds = append(kinds, byLetter[letter])
	}
	return kinds
}

// nemotronExperts have no gates, and may work on a latent that is narrower than the model.
func nemotronExperts(c *Config, g *graph.Builder, layers int, shared mlp) func(l *graph.Builder, x *graph.Node) *graph.Node {
	sparse := readSigmoidMixture(c, g, "mixer", layers, shared.fn, sigmoidDefaults{count: 8, topK: 2, inner: 7688, groups: 1, topGroups: 1, scale: 1})
	sparse.names.Gate, shared.up, shared.down = "", "mixer.shared_experts.up_proj", "mixer.shared_experts.down_proj"
	shared.inner = g.Axis("shared MLP", c.width("moe_shared_expert_intermediate_size", 7688))
	if !c.Has("moe_latent_size") {
		return func(l *graph.Builder, x *graph.Node) *graph.Node {
			return l.Add(shared.apply(l, x), sparse.apply(l, x))
		}
	}
	latent := g.Axis("experts' latent", c.width("moe_latent_size", 1))
	return func(l *graph.Builder, x *graph.Node) *graph.Node {
		mixed := sparse.routed(l, l.Linear("mixer.fc1_latent_proj", x, latent, shared.spec), l.Linear("mixer.gate", x, sparse.choices, unbiased))
		return l.Add(shared.apply(l, x), l.Linear("mixer.fc2_latent_proj", mixed, x.Axis, shared.spec))
	}
}
