package text

import (
	"cmp"
	"fmt"
)

// A Vocabulary is the rows of a model's embedding, and its tokenizer if it has one.
type Vocabulary struct {
	Rows  int
	Codec *Codec
}

// Match returns how a draft's vocabulary differs, or nil if both give each id the same meaning. Rows past
// a tokenizer's last id are padding.
func (v Vocabulary) Match(draft Vocabulary) error {
	if v.Codec != nil && draft.Codec != nil {
		return matchPieces(v.Codec, draft.Codec)
	}
	// Sizes have to do. Padding is a few rows, up to a round number.
	const mostPadding, grain = 1024, 8
	fewer, more := min(v.Rows, draft.Rows), max(v.Rows, draft.Rows)
	padded := more%grain == 0
	if codec := cmp.Or(v.Codec, draft.Codec); codec != nil {
		padded = codec.Size() <= fewer
	}
	if fewer != more && (!padded || more-fewer > mostPadding) {
		return fmt.Errorf("its vocabulary has %d tokens, and the model's has %d", draft.Rows, v.Rows)
	}
	return nil
}

func matchPieces(model, draft *Codec) error {
	first, count := 0, 0
	for id := max(model.Size(), draft.Size()) - 1; id >= 0; id-- {
		if model.Piece(id) != draft.Piece(id) {
			first, count = id, count+1
		}
	}
	if count == 0 {
		return nil
	}
	return fmt.Errorf("its vocabulary of %d tokens differs from the model's of %d at %d ids: the first is %d, which is %.60q in the draft and %.60q in the model",
		draft.Size(), model.Size(), count, first, draft.Piece(first), model.Piece(first))
}
