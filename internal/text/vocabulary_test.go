package text_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/text"
)

func TestVocabulariesMatchUpToPadding(t *testing.T) {
	load := func(dir string) *text.Codec {
		codec, err := text.Load("tokenizer/testdata/"+dir, "")
		if err != nil {
			t.Fatal(err)
		}
		return codec
	}
	tiny, other := load("tiny"), load("pipelines/llama2")
	vocabulary := func(rows int, codec *text.Codec) text.Vocabulary { return text.Vocabulary{Rows: rows, Codec: codec} }
	size := tiny.Size()
	for name, c := range map[string]struct {
		model, draft text.Vocabulary
		want         string
	}{
		"padding on either side":    {vocabulary(size+3, tiny), vocabulary(size+5000, load("tiny")), ""},
		"other pieces":              {vocabulary(999, tiny), vocabulary(999, other), "in the draft and"},
		"one tokenizer and padding": {vocabulary(size+3, tiny), vocabulary(size, nil), ""},
		"too few rows":              {vocabulary(size, tiny), vocabulary(size-1, nil), fmt.Sprint("has ", size-1)},
		"sizes that round up":       {vocabulary(152064, nil), vocabulary(151936, nil), ""},
		"other sizes":               {vocabulary(50257, nil), vocabulary(49152, nil), "has 49152 tokens, and the model's has 50257"},
	} {
		if err := c.model.Match(c.draft); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
