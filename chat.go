package cleave

import (
	"fmt"

	"github.com/cleave/cleave/internal/text/chat"
)

// A Message is one turn of a conversation. See Prompt.Messages.
type Message struct {
	// Role is "system", "user", "assistant" or another that the model's template knows.
	Role    string `json:"role"`
	Content string `json:"content"`
	// Name is the speaker's, for the templates that show one.
	Name string `json:"name,omitempty"`
}

// encodeChat adds no special tokens, as the template writes those that the model expects.
func (t *Tokenizer) encodeChat(messages []Message, openReply bool) ([]int, error) {
	template, err := t.template()
	if err != nil {
		return nil, err
	}
	turns := make([]chat.Message, len(messages))
	for i, message := range messages {
		turns[i] = chat.Message(message)
	}
	text, err := template.Render(turns, openReply)
	if err != nil {
		return nil, fmt.Errorf("%w: chat template: %w", ErrInvalidPrompt, err)
	}
	return t.inner.Encode(text, false)
}
