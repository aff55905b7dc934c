package tokenizer

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// sentencePiece is the part of a tokenizer.model that matters for encoding.
type sentencePiece struct {
	pieces        []spmPiece
	algorithm     uint64
	byteFallback  bool
	unk, bos, eos spmRole

	hasCharMap                                bool
	dummyPrefix, collapseSpaces, escapeSpaces bool
}

type spmPiece struct {
	text  string
	score float32
	kind  uint64
}

type spmRole struct {
	text     string
	disabled bool
}

// Values of the enumerations in sentencepiece_model.proto.
const (
	spmUnigram = 1
	spmBPE     = 2

	spmNormal      = 1
	spmControl     = 3
	spmUserDefined = 4
)

// maxPieceSize bounds the work of trying every cut of a piece.
const maxPieceSize = 8 << 10

var errNotSentencePiece = errors.New("cut short, or not a SentencePiece model")

// protoField holds a number or bytes, depending on the field's wire type.
type protoField struct {
	number protowire.Number
	value  uint64
	data   []byte
}

func eachField(message []byte, visit func(protoField) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeTag(message)
		if size < 0 {
			return errNotSentencePiece
		}
		message = message[size:]
		field := protoField{number: number}
		switch kind {
		case protowire.VarintType:
			field.value, size = protowire.ConsumeVarint(message)
		case protowire.Fixed32Type:
			var bits uint32
			bits, size = protowire.ConsumeFixed32(message)
			field.value = uint64(bits)
		case protowire.BytesType:
			field.data, size = protowire.ConsumeBytes(message)
		default:
			size = protowire.ConsumeFieldValue(number, kind, message)
		}
		if size < 0 {
			return errNotSentencePiece
		}
		message = message[size:]
		if err := visit(field); err != nil {
			return err
		}
	}
	return nil
}

func parseSentencePiece(data []byte) (*sentencePiece, error) {
	m := &sentencePiece{
		algorithm: spmUnigram,
		unk:       spmRole{text: "<unk>"}, bos: spmRole{text: "<s>"}, eos: spmRole{text: "</s>"},
		dummyPrefix: true, collapseSpaces: true, escapeSpaces: true,
	}
	err := eachField(data, func(f protoField) error {
		switch f.number {
		case 1:
			return m.readPiece(f.data)
		case 2:
			return eachField(f.data, m.readTrainerField)
		case 3:
			return eachField(f.data, m.readNormalizerField)
		}
		return nil
	})
	switch {
	case err != nil || len(m.pieces) == 0:
		return nil, errNotSentencePiece
	case m.algorithm == spmUnigram:
		return nil, unsupported("model", "Unigram")
	case m.algorithm != spmBPE:
		return nil, unsupported("model", "word or character")
	}
	return m, nil
}

func (m *sentencePiece) readPiece(message []byte) error {
	p := spmPiece{kind: spmNormal}
	err := eachField(message, func(f protoField) error {
		switch f.number {
		case 1:
			p.text = string(f.data)
		case 2:
			p.score = math.Float32frombits(uint32(f.value))
		case 3:
			p.kind = f.value
		}
		return nil
	})
	if p.text == "" || len(p.text) > maxPieceSize || !utf8.ValidString(p.text) {
		return errNotSentencePiece
	}
	m.pieces = append(m.pieces, p)
	return err
}

func (m *sentencePiece) readTrainerField(f protoField) error {
	roles := []*spmRole{&m.unk, &m.bos, &m.eos}
	switch f.number {
	case 3:
		m.algorithm = f.value
	case 35:
		m.byteFallback = f.value != 0
	case 40, 41, 42: // unk_id, bos_id, eos_id
		roles[f.number-40].disabled = int32(f.value) < 0
	case 45, 46, 47: // unk_piece, bos_piece, eos_piece
		if !utf8.Valid(f.data) {
			return errNotSentencePiece
		}
		role := roles[f.number-45]
		role.text = cmp.Or(string(f.data), role.text)
	}
	return nil
}

func (m *sentencePiece) readNormalizerField(f protoField) error {
	switch f.number {
	case 2:
		m.hasCharMap = len(f.data) > 0
	case 3:
		m.dummyPrefix = f.value != 0
	case 4:
		m.collapseSpaces = f.value != 0
	case 5:
		m.escapeSpaces = f.value != 0
	}
	return nil
}

// spec converts the model as transformers does for class k. The Llama classes take the pieces alone
// and rank merges by id; the generic class follows the model's scores and settings.
func (m *sentencePiece) spec(k class, c *config) *spec {
	if k == classGeneric {
		m.rename(c.Added)
	}
	s := &spec{Model: modelSpec{Vocab: make(map[string]int32, len(m.pieces))}}
	var mergeable []spmPiece
	var userDefined []string
	c.legacyExtra = nil
	for id, p := range m.pieces {
		s.Model.Vocab[p.text] = int32(id)
		if k != classGeneric || p.kind == spmNormal {
			mergeable = append(mergeable, p)
		}
		if p.kind == spmUserDefined && k == classGeneric {
			userDefined = append(userDefined, p.text)
		} else if p.kind == spmUserDefined || p.kind == spmControl {
			token := addedToken{Content: p.text, Normalized: new(false), Special: p.kind == spmControl}
			c.legacyExtra = append(c.legacyExtra, token)
		}
	}
	if k == classGeneric {
		slices.SortStableFunc(mergeable, func(a, b spmPiece) int { return cmp.Compare(b.score, a.score) })
		m.setPipeline(s, c, userDefined)
	}
	s.Model.Merges = mergesOf(mergeable)
	return s
}

// rename gives placeholder pieces the names that added tokens with the same ids have.
func (m *sentencePiece) rename(added map[int]addedToken) {
	kept := map[string]bool{}
	for id, p := range m.pieces {
		if _, renamed := added[id]; !renamed {
			kept[p.text] = true
		}
	}
	for id, token := range added {
		if 0 <= id && id < len(m.pieces) && !kept[token.Content] {
			m.pieces[id].text = token.Content
		}
	}
}

// mergesOf lists every way to make each piece from two others, in the order of the pieces.
func mergesOf(pieces []spmPiece) []mergePair {
	known := make(map[string]bool, len(pieces))
	for _, p := range pieces {
		known[p.text] = true
	}
	var merges []mergePair
	for _, p := range pieces {
		for cut := range p.text {
			if cut > 0 && known[p.text[:cut]] && known[p.text[cut:]] {
				merges = append(merges, mergePair{p.text[:cut], p.text[cut:]})
			}
		}
	}
	return merges
}

func (m *sentencePiece) setPipeline(s *spec, c *config, userDefined []string) {
	s.Model.modelOptions = modelOptions{
		Unk: m.unk.text, FuseUnk: true, ByteFallback: m.byteFallback, IgnoreMerges: len(userDefined) > 0,
	}
	legacy := onByDefault(c.Legacy)
	s.Normalizer = m.normalizer(legacy)
	s.Decoder = llamaDecoder(m.byteFallback, m.dummyPrefix)
	var steps []component
	if m.dummyPrefix {
		steps = append(steps, llamaMetaspace(legacy))
		for id, token := range c.Added {
			token.Normalized = new(false)
			c.Added[id] = token
		}
	}
	if len(userDefined) > 0 {
		slices.SortStableFunc(userDefined, func(a, b string) int { return len(b) - len(a) })
		for i, text := range userDefined {
			userDefined[i] = regexp.QuoteMeta(text)
		}
		anyOf := patternSpec{Regex: strings.Join(userDefined, "|")}
		steps = append(steps, component{Type: "Split", Pattern: anyOf, Behavior: "Isolated"})
	}
	s.PreTokenizer = &component{Type: "Sequence", PreTokenizers: steps}
	for name, role := range map[string]spmRole{"unk_token": m.unk, "bos_token": m.bos, "eos_token": m.eos} {
		if !role.disabled {
			c.setDefault(name, role.text)
		}
	}
}

func (m *sentencePiece) normalizer(legacy bool) *component {
	var steps []component
	replace := func(pattern patternSpec, content string) {
		steps = append(steps, component{Type: "Replace", Pattern: pattern, Content: content})
	}
	if m.hasCharMap {
		steps = append(steps, component{Type: "Precompiled"})
	}
	if m.collapseSpaces {
		// The look-behind keeps a long run of spaces linear.
		replace(patternSpec{Regex: `\A +|(?<! ) +\z`}, "")
		replace(patternSpec{Regex: ` {2,}`}, " ")
	}
	if m.escapeSpaces {
		replace(patternSpec{String: " "}, spaceMark)
	}
	if m.dummyPrefix && legacy {
		// Metaspace adds no space before a space, but SentencePiece does.
		replace(patternSpec{Regex: `\A` + spaceMark}, spaceMark+spaceMark)
	}
	return &component{Type: "Sequence", Normalizers: steps}
}
