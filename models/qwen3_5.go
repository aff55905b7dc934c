package models

import (
	"slices"

	"github.com/cleave/cleave/models/graph"
)

func init() {
	provide(qwen35, "qwen3_5_text")
	provide(qwen35MoE, "qwen3_5_moe_text")
	provide(qwen3Next, "qwen3_next")
}

func qwen35(c *Config, g *graph.Builder) *graph.Node {
	d := llamaDefaults{vocab: 248320, hidden: 4096, inner: 12288, layers: 32, kvHeads: 4}
	return readQwenHybrid(c, g, d, deltaNet.projectApart).build(c, g)
}

func qwen35MoE(c *Config, g *graph.Builder) *graph.Node {
	m := readQwenHybrid(c, g, llamaDefaults{vocab: 248320, hidden: 2048, inner: 1, layers: 40, kvHeads: 2}, deltaNet.projectApart)
	c.refuseIfSet("mlp_only_layers")
	c.requireValue("decoder_sparse_step", 1.0)
	c.requireValue("norm_topk_prob", true)
	readSharedMixture(c, g, m, qwenExperts{count: 256, topK: 8, inner: 512})
	return m.build(c, g)
}

func qwen3Next(c *Config, g *graph.Builder) *graph.Node {
	m := readQwenHybrid(c, g, llamaDefaults{vocab: 151936, hidden: 2048, inner: 5632, layers: 48, kvHeads: 2}, deltaNet.projectByKeyHead)
	readSharedMixture(c, g, m, qwenExperts{count: 512, topK: 10, inner: 512})
	return m.build(c, g)
}

// readQwenHybrid reads layers of gated DeltaNet, and among them some of gated attention.
func readQwenHybrid(c *Config, g *graph.Builder, d llamaDefaults, project deltaProjection) *llamaLike {
	d.heads, d.headSize, d.positions, d.eps = 16, 256, 32768, 1e-6
	m := readLlamaLike(c, g, d)
	c.requireValue("attn_output_gate", true)
	g.Skip("mtp.")
	g.AliasScope(c.body, "model.language_model")
	m.readAttentionBias(c)
	m.partialRope, m.rotary.share = true, c.fraction("partial_rotary_factor", 0.25)
	m.norm.OnePlus = true
	m.normalizeHeads()

	kinds, recurrent := fullEvery(c, m.layers, c.Size("full_attention_interval", 4), linearAttention), readDeltaNet(c, g, m)
	if like := slices.Index(kinds, fullAttention); like >= 0 && !c.Bool("mtp_use_dedicated_embeddings", false) {
		m.guesser = &guesser{scope: "mtp", block: "layers.0", tokenNorm: "pre_fc_norm_embedding", hiddenNorm: "pre_fc_norm_hidden", merge: "fc", headNorm: "norm", like: like}
	}
	m.mix = func(layer int, l *graph.Builder, x *graph.Node) *graph.Node {
		if kinds[layer] == linearAttention {
			return recurrent.apply(l.Scope("linear_attn"), x, project)
		}
		attn := l.Scope("self_attn")
		queryAndGate := attn.Fused("q_proj", x, m.heads.Size, m.qkv, m.heads, m.heads)
		mixed := m.attendTo(layer, attn, queryAndGate[0], attn.Linear("k_proj", x, m.kv, m.qkv), attn.Linear("v_proj", x, m.kv, m.qkv))
		return attn.Linear("o_proj", attn.Gate(queryAndGate[1], mixed, graph.Sigmoid), m.hidden, m.out)
	}
	return m
}

// readSharedMixture reads experts beside a shared one, which has a gate.
func readSharedMixture(c *Config, g *graph.Builder, m *llamaLike, d qwenExperts) {
	sparse, isSparse := qwenMixture(c, g, m, d)
	if isSparse == nil {
		return
	}
	sparse.experts.Renormalize = c.Bool("norm_topk_prob", true)
	shared := gatedMLP("mlp.shared_expert", g.Axis("shared MLP", c.width("shared_expert_intermediate_size", 512)), m.dense.fn)
	gates := g.Axis("shared gate", 1)
	m.feedForwardWhere(isSparse, func(l *graph.Builder, x *graph.Node) *graph.Node {
		// Before the last projection, the gate needs no sum over the ranks.
		gate := l.Act(l.Linear("mlp.shared_expert_gate", x, gates, unbiased), graph.Sigmoid)
		return l.Add(l.Linear(shared.down, l.Amplify(shared.widen(l, x), gate), m.hidden, unbiased), sparse.apply(l, x))
	})
}
