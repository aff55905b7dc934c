package models

import (
	"slices"
	"strings"

	"github.com/cleave/cleave/models/graph"
)

// A wrapper is a multimodal model, of which only the language model runs.
type wrapper struct {
	// texts are the model types that it may wrap, the usual one first.
	texts []string
	// body and head are the names on the Hub.
	body, head string
	towers     []string
}

// ignoredWhenWrapped has keys that transformers applies only to a language model on its own.
var ignoredWhenWrapped = map[string]string{"gemma3_text": "final_logit_softcapping", "mistral": "layer_types"}

func init() {
	qwen := func(text string) Family {
		return wrapper{[]string{text}, "model.language_model", "lm_head", []string{"visual."}}.build
	}
	provide(qwen("qwen3_5_text"), "qwen3_5")
	provide(qwen("qwen3_5_moe_text"), "qwen3_5_moe")
	provide(qwen("qwen3_vl_text"), "qwen3_vl")
	provide(wrapper{[]string{gemma4Text}, "model.language_model", "lm_head", []string{"vision_tower.", "embed_vision.", "audio_tower.", "embed_audio."}}.build, "gemma4")

	older := func(texts ...string) Family {
		return wrapper{texts, "language_model.model", "language_model.lm_head", []string{"vision_tower.", "multi_modal_projector."}}.build
	}
	provide(older("gemma3_text"), "gemma3")
	provide(older("mistral", "ministral", "ministral3"), "mistral3")
}

func (w wrapper) build(c *Config, g *graph.Builder) *graph.Node {
	c.require("text_config")
	text := c.object("text_config")
	if text.preset("model_type", w.texts[0]); !slices.Contains(w.texts, text.String("model_type", "")) {
		text.Refuse("model_type", "known: "+strings.Join(w.texts, ", "))
		return nil
	}
	text.refuseCommonOptions()
	if key, ignored := ignoredWhenWrapped[text.String("model_type", "")]; ignored {
		text.refuseIfSet(key)
	}
	const tie = "tie_word_embeddings"
	if c.Has(tie) {
		text.values[tie] = c.Bool(tie, false)
	} else if c.tensors != nil && !slices.ContainsFunc(c.tensors, func(name string) bool { return strings.Contains(name, "lm_head.") }) {
		text.preset(tie, true)
	}
	g.Skip(w.towers...)
	g.Scope("model").Skip(w.towers...)
	// These are the names within transformers 5, with and without the towers.
	g.AliasScope(w.body, "model.language_model")
	g.AliasScope(w.body, "model")
	g.AliasScope(w.head, "lm_head")
	c.body, c.head = w.body, w.head
	return lookup(text.String("model_type", ""))(text, g)
}
