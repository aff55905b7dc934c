package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cleave/cleave/internal/files/gguf"
)

const ggufPrefix = "tokenizer.ggml."

// Further values of a token's type, which are SentencePiece's.
const (
	spmUnknown = 2
	spmUnused  = 5
)

// An object is part of a JSON file.
type object = map[string]any

// A GGUF is the tokenizer of such a file, in the terms of a tokenizer.json.
type GGUF struct {
	pieces []spmPiece
	model  modelSpec
	// pipeline has all keys of a tokenizer.json but its model, and settings those of a tokenizer_config.json.
	pipeline, settings object
}

// ReadGGUF reads the keys that describe a tokenizer. The error matches ErrNotFound when there are none.
func ReadGGUF(m gguf.Metadata) (*GGUF, error) {
	kind := gguf.Get(m, ggufPrefix+"model", "none")
	if kind == "none" || kind == "no_vocab" {
		return nil, ErrNotFound
	}
	g := &GGUF{model: modelSpec{modelOptions: modelOptions{Type: "BPE"}}, pipeline: object{}, settings: object{"tokenizer_class": "PreTrainedTokenizerFast"}}
	if err := g.readPieces(m); err != nil {
		return nil, err
	}
	addsBOS, err := true, error(nil)
	switch kind {
	case "llama":
		g.setSpaceMarks(m, gguf.Get(m, ggufPrefix+"add_space_prefix", true))
		g.mergeByScore()
	case "gemma4":
		g.setSpaceMarks(m, false)
		err = g.readMerges(m)
	case "gpt2":
		addsBOS, err = g.setByteLevel(m)
		err = cmp.Or(err, g.readMerges(m))
	default:
		err = unsupported(ggufPrefix+"model", kind)
	}
	g.setSpecialTokens(m, kind == "llama", gguf.Get(m, ggufPrefix+"add_bos_token", addsBOS) || kind == "gemma4") // its first files wrongly say false
	return g, err
}

var (
	// padding fills a vocabulary up to the rows of the embedding.
	padding = regexp.MustCompile(`^\[PAD\d+\]$`)
	// The special tokens of Phi-3 take the spaces after them, which llama.cpp too knows only by the model's name.
	phi3Name = regexp.MustCompile(`(?i)phi[-_ ]?3`)
)

func (g *GGUF) readPieces(m gguf.Metadata) error {
	texts, scores, kinds := gguf.List[string](m, ggufPrefix+"tokens"), gguf.List[float64](m, ggufPrefix+"scores"), gguf.List[float64](m, ggufPrefix+"token_type")
	if len(texts) == 0 || len(scores) != 0 && len(scores) != len(texts) || len(kinds) != 0 && len(kinds) != len(texts) {
		return errors.New(ggufPrefix + "tokens has to be a list of strings, as long as scores and token_type")
	}
	g.pieces, g.model.Vocab = make([]spmPiece, len(texts)), make(map[string]int32, len(texts))
	strips, added := phi3Name.MatchString(gguf.Get(m, "general.name", "")), []addedToken{}
	for id, text := range texts {
		p := spmPiece{text: text, kind: spmNormal}
		if len(scores) > 0 {
			p.score = float32(scores[id])
		}
		if len(kinds) > 0 {
			p.kind = uint64(kinds[id])
		}
		if len(text) > maxPieceSize {
			return fmt.Errorf("token %d has %d bytes, over the limit of %d", id, len(text), maxPieceSize)
		} else if text == "" || !utf8.ValidString(text) || p.kind != spmNormal && padding.MatchString(text) {
			continue
		}
		g.pieces[id], g.model.Vocab[text] = p, int32(id)
		if p.kind == spmControl || p.kind == spmUnknown || p.kind == spmUserDefined {
			strip := strips && text != "<unk>" && text != "<s>" && text != endOfText
			added = append(added, addedToken{ID: id, Content: text, Normalized: new(false), Special: p.kind != spmUserDefined, RStrip: strip})
		}
	}
	g.pipeline["added_tokens"] = added
	return nil
}

func (g *GGUF) readMerges(m gguf.Metadata) error {
	if m.Value(ggufPrefix+"merges") == nil {
		return errors.New(ggufPrefix + "merges is missing")
	}
	for _, line := range gguf.List[string](m, ggufPrefix+"merges") {
		pair, err := parseMerge(line)
		if err != nil {
			return err
		}
		g.model.Merges = append(g.model.Merges, pair)
	}
	return nil
}

// mergeByScore gives equal scores one rank, so that the leftmost of such pairs merges first, as in SentencePiece.
func (g *GGUF) mergeByScore() {
	mergeable := slices.DeleteFunc(slices.Clone(g.pieces), func(p spmPiece) bool { return p.kind != spmNormal && p.kind != spmUnused })
	slices.SortStableFunc(mergeable, func(a, b spmPiece) int { return cmp.Compare(b.score, a.score) })
	g.model.Merges = mergesOf(mergeable)
	var rank int32
	var previous float32
	for _, pair := range g.model.Merges {
		if score := g.pieces[g.model.Vocab[pair.left+pair.right]].score; score != previous {
			rank, previous = rank+1, score
		}
		g.model.ranks = append(g.model.ranks, rank)
	}
}

func (g *GGUF) setSpaceMarks(m gguf.Metadata, prefixSpace bool) {
	g.model.ByteFallback, g.model.FuseUnk, g.model.Unk = true, true, g.token(m.Whole(ggufPrefix+"unknown_token_id", 0))
	normalizers := []object{{"type": "Replace", "pattern": object{"String": " "}, "content": spaceMark}}
	decoders := []object{{"type": "Replace", "pattern": object{"String": spaceMark}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}}
	if prefixSpace {
		normalizers = append(normalizers, object{"type": "Prepend", "prepend": spaceMark})
		decoders = append(decoders, object{"type": "Strip", "content": " ", "start": 1, "stop": 0})
	}
	g.pipeline["normalizer"], g.pipeline["decoder"] = object{"type": "Sequence", "normalizers": normalizers}, object{"type": "Sequence", "decoders": decoders}
}

func (g *GGUF) setByteLevel(m gguf.Metadata) (addsBOS bool, err error) {
	name := gguf.Get(m, ggufPrefix+"pre", "default")
	p, known := ggufPipelines[name]
	if !known {
		return false, fmt.Errorf("%w; name the model's own tokenizer with --tokenizer (known: %s)",
			unsupported(ggufPrefix+"pre", name), strings.Join(slices.Sorted(maps.Keys(ggufPipelines)), ", "))
	}
	var steps []object
	for _, pattern := range p.patterns {
		steps = append(steps, object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated", "invert": false})
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	g.pipeline["pre_tokenizer"], g.pipeline["decoder"] = object{"type": "Sequence", "pretokenizers": append(steps, byteLevel)}, byteLevel
	// SmolLM3's tokenizer shares its name with one that does not ignore merges.
	g.model.IgnoreMerges = p.ignoresMerges || name == "smaug-bpe" && m.Value("general.architecture") == "smollm3"
	if gguf.Get(m, ggufPrefix+"normalizer.nfc", p.nfc) {
		g.pipeline["normalizer"] = object{"type": "NFC"}
	}
	return p.addsBOS, nil
}

// token is "" for an id outside the vocabulary.
func (g *GGUF) token(id int) string {
	if id < 0 || id >= len(g.pieces) {
		return ""
	}
	return g.pieces[id].text
}

func (g *GGUF) setSpecialTokens(m gguf.Metadata, hasDefaults, addsBOS bool) {
	single, specials := []object{{"Sequence": object{"id": "A", "type_id": 0}}}, object{}
	for usual, role := range []struct{ key, name string }{{"unknown", "unk"}, {"bos", "bos"}, {"eos", "eos"}, {"padding", "pad"}} {
		if !hasDefaults || role.name == "pad" {
			usual = noToken
		}
		id := m.Whole(ggufPrefix+role.key+"_token_id", usual)
		text := g.token(id)
		if text == "" {
			continue
		}
		if g.pieces[id].kind != spmNormal { // naming an ordinary token would make it special
			g.settings[role.name+"_token"] = text
		}
		item := object{"SpecialToken": object{"id": text, "type_id": 0}}
		if role.name == "bos" && addsBOS {
			single = slices.Insert(single, 0, item)
		} else if role.name == "eos" && gguf.Get(m, ggufPrefix+"add_eos_token", false) {
			single = append(single, item)
		}
		specials[text] = object{"id": text, "ids": []int{id}, "tokens": []string{text}}
	}
	pair := append(slices.Clone(single), object{"Sequence": object{"id": "B", "type_id": 1}})
	g.pipeline["post_processor"] = object{"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": specials}
}

// Tokenizer compiles it.
func (g *GGUF) Tokenizer() (*Tokenizer, error) {
	s, c := &spec{}, &config{Added: map[int]addedToken{}}
	pipeline, _ := json.Marshal(g.pipeline) // both hold only text and whole numbers
	settings, _ := json.Marshal(g.settings)
	if err := cmp.Or(json.Unmarshal(pipeline, s), c.parseConfig(settings)); err != nil {
		return nil, err
	}
	s.Model = g.model
	c.yieldTo(s)
	return build(s, classGeneric, c)
}

// Files returns, by name, the contents of the JSON files that Load and transformers read as this tokenizer.
func (g *GGUF) Files() map[string]any {
	merges := make([][2]string, len(g.model.Merges))
	for i, pair := range g.model.Merges {
		merges[i] = [2]string{pair.left, pair.right}
	}
	model := object{
		"type": g.model.Type, "fuse_unk": g.model.FuseUnk, "byte_fallback": g.model.ByteFallback, "ignore_merges": g.model.IgnoreMerges,
		"vocab": g.model.Vocab, "merges": merges,
	}
	if g.model.Unk != "" {
		model["unk_token"] = g.model.Unk
	}
	whole := object{"version": "1.0", "model": model}
	maps.Copy(whole, g.pipeline)
	return map[string]any{specFile: whole, configFile: g.settings}
}
