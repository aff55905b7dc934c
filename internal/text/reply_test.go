package text_test

import (
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/text"
)

func TestAReplyEndsBeforeItsStopString(t *testing.T) {
	codec, err := text.Load("tokenizer/testdata/pipelines/gpt2", "")
	if err != nil {
		t.Fatal(err)
	}
	for whole, want := range map[string]string{"a café, then END of it": "a café, then ", "ENTER the EN": "ENTER the EN"} {
		ids, err := codec.Encode(whole, false)
		if err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		reply, stopped := codec.NewReply(nil, []string{"END"}), codec.Stopper([]string{"END"})
		for i, last := 0, false; !last; i++ {
			last = stopped(ids[:i+1]) || i == len(ids)-1
			got.WriteString(reply.Push(ids[i:i+1], last))
		}
		if got.String() != want {
			t.Errorf("%q gives %q", whole, &got)
		}
	}
}
