package cleave

import (
	"cmp"
	"context"

	"github.com/cleave/cleave/internal/text"
)

// A Tokenizer turns text into token ids and back. It is safe for concurrent use.
type Tokenizer struct {
	codec *text.Codec
}

// OpenTokenizer loads the tokenizer that Open would, and no weights.
func OpenTokenizer(ctx context.Context, model string, options Options) (*Tokenizer, error) {
	repo, err := options.repository(ctx, cmp.Or(options.Tokenizer, model))
	if err != nil {
		return nil, err
	}
	load, err := repo.FetchTokenizer(ctx, "", options.ChatTemplate)
	if err != nil {
		return nil, err
	}
	return newTokenizer(load())
}

func newTokenizer(codec *text.Codec, err error) (*Tokenizer, error) {
	if err != nil {
		return nil, err
	}
	return &Tokenizer{codec}, nil
}

// Encode returns the ids that transformers' tokenizer(text) does, special tokens included.
func (t *Tokenizer) Encode(text string) ([]int, error) { return t.codec.Encode(text, true) }

// Render returns the text that the chat template makes of a conversation. It has all its special tokens.
func (t *Tokenizer) Render(prompt Prompt) (string, error) {
	conversation, err := prompt.conversation()
	if err != nil {
		return "", err
	}
	rendered, _, err := t.codec.Render(conversation)
	return rendered, err
}

// EncodeChat returns the ids that Generate runs for a conversation.
func (t *Tokenizer) EncodeChat(prompt Prompt) ([]int, error) {
	rendered, err := t.Render(prompt)
	if err != nil {
		return nil, err
	}
	return t.codec.Encode(rendered, false)
}

// Decode returns the text of ids, special tokens included.
func (t *Tokenizer) Decode(ids []int) string { return t.codec.Decode(ids, false) }

// Tokenizer returns the model's tokenizer, or why it has none.
func (m *Model) Tokenizer() (*Tokenizer, error) { return newTokenizer(m.codec()) }

// Size is one more than the largest token id. A model's vocabulary may be padded beyond it.
func (t *Tokenizer) Size() int { return t.codec.Size() }
