// Package tokenizer turns text into token ids and back, as transformers' AutoTokenizer does for the
// same folder. docs/tokenizers.md lists what is read and what is refused.
//
// Every source of a tokenizer is first brought into the form of a tokenizer.json (a spec), which is
// then compiled. Text goes through raw added tokens, the normalizers, normalized added tokens, the
// pre-tokenizers, byte-pair merges and the template, in that order.
package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Tokenizer is immutable, and so safe for concurrent use.
type Tokenizer struct {
	added         *addedTokens
	normalizers   []normalizer
	preTokenizers []preTokenizer
	model         *bpe
	decoders      []newDecoder
	// byteLevel and byteFallback say which of the decoders turn tokens into bytes.
	byteLevel, byteFallback bool
	template                template
	infill                  *infill
	bos, eos                int // noToken when there is none
	named                   map[string]string
}

const noToken = -1

// piece is a stretch of the text on its way to the model.
type piece struct {
	text  string
	first bool // nothing of the input comes before it
}

func (p piece) slice(from, to int) piece {
	return piece{p.text[from:to], p.first && from == 0}
}

// Encode returns the ids of text. addSpecial adds what the model expects around it, such as BOS.
// Invalid UTF-8 reads as U+FFFD.
func (t *Tokenizer) Encode(text string, addSpecial bool) ([]int, error) {
	if !utf8.ValidString(text) {
		text, _ = repairUTF8(text, true)
	}
	e := encoder{Tokenizer: t, ids: make([]int, 0, len(text)/4+2), seen: map[string]span{}}
	if addSpecial {
		e.ids = append(e.ids, t.template.before...)
	}
	encode := e.encodeText
	if t.infill != nil {
		encode = e.encodeInfill
	}
	if err := encode(text); err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	if addSpecial {
		e.ids = append(e.ids, t.template.after...)
	}
	return e.ids, nil
}

// Decode returns the text of ids. Ids outside the vocabulary give no text.
func (t *Tokenizer) Decode(ids []int, skipSpecial bool) string {
	s := t.newStream(skipSpecial, false)
	for _, id := range ids {
		s.write(id)
	}
	return s.Flush()
}

// Piece returns a token as the vocabulary spells it, which is empty for an id outside it.
func (t *Tokenizer) Piece(id int) string {
	token, isAdded := t.added.texts[id]
	if !isAdded && 0 <= id && id < len(t.model.tokens) {
		return t.model.tokens[id]
	}
	return token
}

// NamedTokens returns the text of bos_token and its like, those that only the class supplies included.
func (t *Tokenizer) NamedTokens() map[string]string { return maps.Clone(t.named) }

// EOS returns the id that ends a sequence, if the tokenizer names one.
func (t *Tokenizer) EOS() (int, bool) { return t.eos, t.eos != noToken }

// Size returns the highest id plus one, added tokens included.
func (t *Tokenizer) Size() int { return max(len(t.model.tokens), t.added.limit) }

// encoder holds the state of one Encode call.
type encoder struct {
	*Tokenizer
	ids    []int
	seen   map[string]span // where in ids each word was first encoded
	merger merger
}

// maxSeenWords bounds the memory that remembering words takes on a long text.
const maxSeenWords = 1 << 16

func (e *encoder) encodeText(text string) error {
	return e.added.raw.split(piece{text, true}, &e.ids, func(p piece) error {
		p, err := normalize(e.normalizers, p)
		if err != nil {
			return err
		}
		return e.added.normalized.split(p, &e.ids, e.encodeOrdinary)
	})
}

// encodeOrdinary encodes normalized text that holds no added token.
func (e *encoder) encodeOrdinary(p piece) error {
	words := []piece{p}
	for _, pre := range e.preTokenizers {
		next := make([]piece, 0, len(words))
		for _, word := range words {
			var err error
			if next, err = pre(next, word); err != nil {
				return err
			}
		}
		words = slices.DeleteFunc(next, func(p piece) bool { return p.text == "" })
	}
	for _, word := range words {
		if at, ok := e.seen[word.text]; ok {
			e.ids = append(e.ids, e.ids[at.from:at.to]...)
			continue
		}
		from := len(e.ids)
		var err error
		if e.ids, err = e.merger.appendWord(e.ids, e.model, word.text); err != nil {
			return err
		}
		if len(e.seen) < maxSeenWords {
			e.seen[word.text] = span{from, len(e.ids)}
		}
	}
	return nil
}

// infill is Code Llama's rule that a marker in the prompt stands for the code to be written.
type infill struct {
	marker                 string
	prefix, suffix, middle int
}

func (e *encoder) encodeInfill(text string) error {
	before, after, _ := strings.Cut(text, e.infill.marker)
	if after == "" {
		return e.encodeText(before)
	}
	if strings.Contains(after, e.infill.marker) {
		return fmt.Errorf("the text holds %s more than once", e.infill.marker)
	}
	e.ids = append(e.ids, e.infill.prefix)
	if err := e.encodeText(" " + before); err != nil {
		return err
	}
	e.ids = append(e.ids, e.infill.suffix)
	if err := e.encodeText(after); err != nil {
		return err
	}
	e.ids = append(e.ids, e.infill.middle)
	return nil
}
