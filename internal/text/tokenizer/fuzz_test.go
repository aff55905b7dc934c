package tokenizer

import (
	"testing"
	"unicode/utf8"
)

// FuzzParsers reads data as each kind of vocabulary file, and uses whatever tokenizer results.
func FuzzParsers(f *testing.F) {
	const text = " ab<s>  é 12\xff<FILL_ME>b"
	for _, members := range []string{
		`"added_tokens":[{"id":3,"content":"<s>","lstrip":true,"rstrip":true,"single_word":true}]`,
		`"normalizer":{"type":"Replace","pattern":{"Regex":" *"},"content":"a"}`,
		`"pre_tokenizer":{"type":"Split","pattern":{"Regex":"[a[b]]"},"behavior":"MergedWithNext"}`,
		`"pre_tokenizer":{"type":"Metaspace","replacement":"b"},"decoder":{"type":"ByteLevel"}`,
		`"post_processor":{"type":"TemplateProcessing","single":[{"Sequence":{"id":"A"}}]}`,
	} {
		f.Add([]byte(specWith(members)), []byte(`{"eos_token":{"content":"b"},"extra_special_tokens":["c"]}`), text)
	}
	const spm = "\n\x03\n\x01a\n\x04\n\x02aa\n\x07\n\x03<s>\x18\x04\x12\x02\x18\x02"
	f.Add([]byte(spm), []byte(`{"added_tokens_decoder":{"1":{"content":"b"}}}`), text)
	f.Add([]byte(spm), []byte(`{"tokenizer_class":"CodeLlamaTokenizer"}`), text)
	f.Add([]byte("#version: 0.2\na b\n"), []byte(`{"tokenizer_class":"Qwen2Tokenizer"}`), text)

	f.Fuzz(func(t *testing.T, data, settings []byte, text string) {
		c := &config{Added: map[int]addedToken{}}
		if c.parseConfig(settings) != nil {
			return
		}
		k, err := c.class(false)
		if err != nil {
			return
		}
		s, err := parseSpec(data)
		if err != nil {
			if model, err := parseSentencePiece(data); err == nil {
				s = model.spec(k, c)
			} else if merges, err := parseMerges(data); err == nil {
				s = &spec{Model: modelSpec{Vocab: map[string]int32{"a": 0, "b": 1, "ab": 2}, Merges: merges}}
			} else {
				return
			}
		}
		if tok, err := build(s, k, c); err == nil {
			checkRoundTrip(t, tok, text)
		}
	})
}

func FuzzEncode(f *testing.F) {
	var all []*Tokenizer
	for _, name := range []string{"added-flags", "falcon", "metaspace", "phi3", "qwen", "spm-lossy"} {
		all = append(all, mustLoad(f, pipeline(name)))
	}
	f.Add("it's <R> \t\t<L> Word e\u0301 1234\xf0\x9f<|end|>\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range all {
			checkRoundTrip(t, tok, text)
		}
	})
}

func checkRoundTrip(t *testing.T, tok *Tokenizer, text string) {
	ids, err := tok.Encode(text, true)
	if err != nil {
		return
	}
	for _, id := range ids {
		if id < 0 || id >= tok.Size() {
			t.Fatalf("id %d is outside a vocabulary of %d", id, tok.Size())
		}
	}
	if decoded := tok.Decode(ids, false); !utf8.ValidString(decoded) {
		t.Fatalf("%v decodes to %+q", ids, decoded)
	}
	pushAll(t, tok.NewStream(nil, false), ids)
}
