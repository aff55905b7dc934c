// Package text turns prompts into token ids, and new tokens into a reply.
package text

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cleave/cleave/internal/files/gguf"
	"github.com/cleave/cleave/internal/text/chat"
	"github.com/cleave/cleave/internal/text/tokenizer"
)

var (
	// ErrNoTokenizer marks a model that came without a tokenizer.
	ErrNoTokenizer = tokenizer.ErrNotFound
	// ErrNoChatTemplate marks one that came without a chat template.
	ErrNoChatTemplate = chat.ErrNoTemplate
	// ErrInvalidPrompt marks a prompt that cannot be run, such as messages that the template refuses.
	ErrInvalidPrompt = errors.New("invalid prompt")
)

// A Message is one turn of a conversation.
type Message = chat.Message

// A Codec is a tokenizer and its chat template. It is safe for concurrent use.
type Codec struct {
	*tokenizer.Tokenizer
	// Template fails only the requests that chat.
	Template func() (*chat.Template, error)
}

// Load reads the tokenizer in dir. A chatTemplate is a file to use in place of the one there.
func Load(dir, chatTemplate string) (*Codec, error) {
	t, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	return &Codec{t, sync.OnceValues(func() (*chat.Template, error) { return chat.Load(dir, chatTemplate, t.NamedTokens()) })}, nil
}

// FromGGUF is Load for the metadata of the file at a path. The Codec does not refer to the metadata.
func FromGGUF(m gguf.Metadata, path, chatTemplate string) (*Codec, error) {
	read, err := tokenizer.ReadGGUF(m)
	if err != nil {
		return nil, err
	}
	t, err := read.Tokenizer()
	if err != nil {
		return nil, err
	}
	own := gguf.Get(m, chat.GGUFKey, "")
	return &Codec{t, sync.OnceValues(func() (*chat.Template, error) { return chat.LoadEmbedded(path, own, chatTemplate, t.NamedTokens()) })}, nil
}

// EncodeChat adds no special tokens, as the template writes those that the model expects.
func (c *Codec) EncodeChat(messages []Message, openReply bool) ([]int, error) {
	template, err := c.Template()
	if err != nil {
		return nil, err
	}
	prompt, err := template.Render(messages, openReply)
	if err != nil {
		return nil, fmt.Errorf("%w: chat template: %w", ErrInvalidPrompt, err)
	}
	return c.Encode(prompt, false)
}
