package cleave

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cleave/cleave/internal/text/chat"
	"github.com/cleave/cleave/internal/text/tokenizer"
)

// A Tokenizer turns text into token ids and back. It is safe for concurrent use.
type Tokenizer struct {
	inner *tokenizer.Tokenizer
	// template fails only the requests that chat.
	template func() (*chat.Template, error)
}

// OpenTokenizer loads the tokenizer that Open would, and no weights.
func OpenTokenizer(ctx context.Context, model string, options Options) (*Tokenizer, error) {
	repo, err := openRepository(ctx, cmp.Or(options.Tokenizer, model), options)
	if err != nil {
		return nil, err
	}
	load, err := repo.fetchTokenizer(ctx)
	if err != nil {
		return nil, err
	}
	return load()
}

// fetchTokenizer downloads the tokenizer's files, and returns a function that parses them once.
func (r *repository) fetchTokenizer(ctx context.Context) (load func() (*Tokenizer, error), err error) {
	if other := r.options.Tokenizer; other != "" && other != r.name {
		if r, err = openRepository(ctx, other, r.options); err != nil {
			return nil, fmt.Errorf("tokenizer: %w", err)
		}
	}
	names := tokenizer.Files(r.List())
	if len(names) == 0 {
		missing := r.explain(fmt.Errorf("%s: %w; name one with --tokenizer, or give token ids", r.name, ErrNoTokenizer))
		return func() (*Tokenizer, error) { return nil, missing }, nil
	}
	if slices.Contains(r.List(), chat.File) {
		names = append(names, chat.File)
	}
	return sync.OnceValues(func() (*Tokenizer, error) {
		inner, err := tokenizer.Load(r.Dir())
		if err != nil {
			return nil, err
		}
		template := func() (*chat.Template, error) { return chat.Load(r.Dir(), r.options.ChatTemplate, inner.NamedTokens()) }
		return &Tokenizer{inner, sync.OnceValues(template)}, nil
	}), r.Fetch(ctx, names...)
}

// Encode returns the ids that transformers' tokenizer(text) does, special tokens included.
func (t *Tokenizer) Encode(text string) ([]int, error) { return t.inner.Encode(text, true) }

// Decode returns the text of ids, special tokens included.
func (t *Tokenizer) Decode(ids []int) string { return t.inner.Decode(ids, false) }

// Tokenizer returns the model's tokenizer, or why it has none.
func (m *Model) Tokenizer() (*Tokenizer, error) { return m.tokenizer() }

// Size is one more than the largest token id. A model's vocabulary may be padded beyond it.
func (t *Tokenizer) Size() int { return t.inner.Size() }
