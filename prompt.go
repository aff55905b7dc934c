package cleave

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cleave/cleave/internal/text"
	"github.com/cleave/cleave/internal/text/turn"
)

// A Prompt is token ids if IDs is not nil, a conversation if Messages is not nil, and otherwise text.
type Prompt struct {
	Text string
	IDs  []int
	// Messages go through the model's chat template. Generate and Stream give the assistant's next
	// message; Score rates the conversation as it stands. The other fields belong to a conversation.
	Messages []Message

	// Tools are the functions that the model may call, each in OpenAI's form: {"type": "function", "function":
	// {"name": ..., "description": ..., "parameters": ...}}. "strict": true beside the name enforces the parameters.
	Tools []json.RawMessage
	// ToolChoice is "" or "auto", "none" or "required". ForcedTool names the one to call. Either of the last two
	// enforces the parameters.
	ToolChoice, ForcedTool string
	// SingleToolCall ends a reply at its first call.
	SingleToolCall bool
	// TemplateVariables go to the template as JSON does, such as enable_thinking or reasoning_effort.
	TemplateVariables map[string]any
	// ContinueFinalMessage ends the prompt within the last message, and NoGenerationPrompt right after it.
	ContinueFinalMessage, NoGenerationPrompt bool
}

func (p Prompt) isChat() bool { return p.IDs == nil && p.Messages != nil }

// encodeChat adds no special tokens, as the template writes those that the model expects.
func (p Prompt) encodeChat(codec *text.Codec) ([]int, *turn.Request, error) {
	conversation, err := p.conversation()
	if err != nil {
		return nil, nil, err
	}
	rendered, format, err := codec.Render(conversation)
	if err != nil {
		return nil, nil, err
	}
	reply, err := p.describeTurn(conversation, rendered, format)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrInvalidPrompt, err)
	}
	ids, err := codec.Encode(rendered, false)
	return ids, reply, err
}

// encode returns a prompt's ids, having checked that `room` more tokens fit the context. For a conversation it also
// says what the reply may hold.
func (m *Model) encode(prompt Prompt, room int) (ids []int, reply *turn.Request, err error) {
	if !prompt.isChat() && (len(prompt.Tools) > 0 || prompt.ForcedTool != "") {
		return nil, nil, fmt.Errorf("%w: tools need messages", ErrInvalidPrompt)
	}
	if ids = slices.Clone(prompt.IDs); ids == nil {
		codec, err := m.codec()
		if err == nil && prompt.isChat() {
			prompt.NoGenerationPrompt = prompt.NoGenerationPrompt || room == 0
			ids, reply, err = prompt.encodeChat(codec)
		} else if err == nil {
			ids, err = codec.Encode(prompt.Text, true)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return ids, reply, m.checkIDs(ids, room)
}

func (m *Model) checkIDs(ids []int, room int) error {
	for _, id := range ids {
		if id < 0 || id >= m.info.Vocabulary {
			return fmt.Errorf("%w: token id %d is outside the model's vocabulary of %d", ErrInvalidPrompt, id, m.info.Vocabulary)
		}
	}
	if context := cmp.Or(m.info.Context, maxSequence); len(ids) > context {
		return fmt.Errorf("%w: it has %d tokens and the model's context is %d", ErrTooLong, len(ids), context)
	} else if len(ids)+room > context {
		return fmt.Errorf("%w: it fills the model's context of %d tokens", ErrTooLong, context)
	}
	return nil
}

// maxSequence bounds a model without a context limit: fp32 holds positions exactly up to here.
const maxSequence = 1 << 24
