package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// spec is the content of a tokenizer.json. Its truncation and padding are left out, because
// transformers switches both off unless the caller asks for them.
type spec struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	PostProcessor *component   `json:"post_processor"`
	Decoder       *component   `json:"decoder"`
	Model         modelSpec    `json:"model"`
}

type modelSpec struct {
	modelOptions
	Vocab  map[string]int32 `json:"vocab"`
	Merges []mergePair      `json:"merges"`
	// ranks, if set, has one for each merge, in place of its index.
	ranks []int32
}

type modelOptions struct {
	Type         string  `json:"type"`
	Dropout      float64 `json:"dropout"`
	Unk          string  `json:"unk_token"`
	Prefix       string  `json:"continuing_subword_prefix"`
	Suffix       string  `json:"end_of_word_suffix"`
	FuseUnk      bool    `json:"fuse_unk"`
	ByteFallback bool    `json:"byte_fallback"`
	IgnoreMerges bool    `json:"ignore_merges"`
}

// checkType allows a missing type, which the oldest files leave out.
func (o modelOptions) checkType() error {
	if o.Type != "BPE" && o.Type != "" {
		return unsupported("model", o.Type)
	}
	return nil
}

// mergePair is written either as "left right" or as ["left", "right"].
type mergePair struct{ left, right string }

func parseMerge(line string) (mergePair, error) {
	left, right, ok := strings.Cut(line, " ")
	if !ok || strings.Contains(right, " ") {
		return mergePair{}, fmt.Errorf("merge %.80q is not two tokens", line)
	}
	return mergePair{left, right}, nil
}

func (m *mergePair) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		var line string
		err := json.Unmarshal(data, &line)
		if err == nil {
			*m, err = parseMerge(line)
		}
		return err
	}
	var pair []string
	if json.Unmarshal(data, &pair) != nil || len(pair) != 2 {
		return fmt.Errorf("merge %.80q is not two tokens", data)
	}
	*m = mergePair{pair[0], pair[1]}
	return nil
}

// component is a normalizer, pre-tokenizer, post-processor or decoder. Type says which fields count.
type component struct {
	Type string `json:"type"`

	Normalizers   []component `json:"normalizers"`
	PreTokenizers []component `json:"pretokenizers"`
	Processors    []component `json:"processors"`
	Decoders      []component `json:"decoders"`

	Pattern          patternSpec `json:"pattern"`
	Content          string      `json:"content"`
	Prepend          string      `json:"prepend"`
	StripLeft        bool        `json:"strip_left"`
	StripRight       bool        `json:"strip_right"`
	Behavior         string      `json:"behavior"`
	Invert           bool        `json:"invert"`
	AddPrefixSpace   *bool       `json:"add_prefix_space"`
	UseRegex         *bool       `json:"use_regex"`
	Replacement      string      `json:"replacement"`
	PrependScheme    string      `json:"prepend_scheme"`
	Split            *bool       `json:"split"`
	IndividualDigits bool        `json:"individual_digits"`
	Start            int         `json:"start"`
	Stop             int         `json:"stop"`

	Single []struct {
		SpecialToken *struct{ ID string } // nil for the text itself
	} `json:"single"`
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

// steps returns the components that c stands for, in order, with every Sequence opened.
func (c *component) steps() []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var steps []*component
	for _, list := range [][]component{c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders} {
		for i := range list {
			steps = append(steps, list[i].steps()...)
		}
	}
	return steps
}

// onByDefault reads a switch that is on when absent.
func onByDefault(value *bool) bool { return value == nil || *value }

func offByDefault(value *bool) bool { return value != nil && *value }

func unsupported(kind, name string) error {
	return fmt.Errorf("%s %.80q is not supported", kind, name)
}

// compileAll compiles each step of c.
func compileAll[T any](c *component, compile func(*component) (T, error)) ([]T, error) {
	var all []T
	for _, step := range c.steps() {
		compiled, err := compile(step)
		if err != nil {
			return nil, err
		}
		all = append(all, compiled)
	}
	return all, nil
}

// compile builds everything but the added and special tokens, which depend on the other files.
func (s *spec) compile() (*Tokenizer, error) {
	t := &Tokenizer{}
	var err error
	if t.model, err = newBPE(&s.Model); err != nil {
		return nil, err
	}
	if t.normalizers, err = compileAll(s.Normalizer, compileNormalizer); err != nil {
		return nil, err
	}
	if t.preTokenizers, err = compileAll(s.PreTokenizer, compilePreTokenizer); err != nil {
		return nil, err
	}
	if t.decoders, err = compileDecoders(s.Decoder); err != nil {
		return nil, err
	}
	for _, step := range s.Decoder.steps() {
		t.byteLevel, t.byteFallback = t.byteLevel || step.Type == "ByteLevel", t.byteFallback || step.Type == "ByteFallback"
	}
	if t.template, err = compileTemplate(s.PostProcessor); err != nil {
		return nil, err
	}
	return t, nil
}

// template holds the ids that go around a text.
type template struct{ before, after []int }

func compileTemplate(processor *component) (template, error) {
	var t template
	for _, c := range processor.steps() {
		switch c.Type {
		case "ByteLevel": // changes only offsets
		case "TemplateProcessing":
			var before, after []int
			side, texts := &before, 0
			for _, item := range c.Single {
				if item.SpecialToken == nil {
					side = &after
					texts++
					continue
				}
				special, ok := c.SpecialTokens[item.SpecialToken.ID]
				if !ok {
					return t, fmt.Errorf("TemplateProcessing gives no ids for %.80q", item.SpecialToken.ID)
				}
				*side = append(*side, special.IDs...)
			}
			if texts != 1 {
				return t, errors.New("TemplateProcessing must hold the text exactly once")
			}
			t = template{append(before, t.before...), append(t.after, after...)}
		default:
			return t, unsupported("post-processor", c.Type)
		}
	}
	return t, nil
}
