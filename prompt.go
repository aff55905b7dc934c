package cleave

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cleave/cleave/internal/text"
)

// A Prompt is token ids if IDs is not nil, a conversation if Messages is not nil, and otherwise text.
type Prompt struct {
	Text string
	IDs  []int
	// Messages go through the model's chat template. Generate and Stream give the assistant's next
	// message; Score rates the conversation as it stands.
	Messages []Message
}

// A Message is one turn of a conversation. See Prompt.Messages.
type Message struct {
	// Role is "system", "user", "assistant" or another that the model's template knows.
	Role    string `json:"role"`
	Content string `json:"content"`
	// Name is the speaker's, for the templates that show one.
	Name string `json:"name,omitempty"`
}

func (p Prompt) isChat() bool { return p.IDs == nil && p.Messages != nil }

// encode returns a prompt's ids, having checked that `room` more tokens fit the context.
func (m *Model) encode(prompt Prompt, room int) ([]int, error) {
	ids := slices.Clone(prompt.IDs)
	if ids == nil {
		codec, err := m.codec()
		if err == nil && prompt.isChat() {
			turns := make([]text.Message, len(prompt.Messages))
			for i, message := range prompt.Messages {
				turns[i] = text.Message(message)
			}
			ids, err = codec.EncodeChat(turns, room > 0)
		} else if err == nil {
			ids, err = codec.Encode(prompt.Text, true)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, id := range ids {
		if id < 0 || id >= m.info.Vocabulary {
			return nil, fmt.Errorf("%w: token id %d is outside the model's vocabulary of %d", ErrInvalidPrompt, id, m.info.Vocabulary)
		}
	}
	if context := cmp.Or(m.info.Context, maxSequence); len(ids) > context {
		return nil, fmt.Errorf("%w: it has %d tokens and the model's context is %d", ErrTooLong, len(ids), context)
	} else if len(ids)+room > context {
		return nil, fmt.Errorf("%w: it fills the model's context of %d tokens", ErrTooLong, context)
	}
	return ids, nil
}

// maxSequence bounds a model without a context limit: fp32 holds positions exactly up to here.
const maxSequence = 1 << 24
