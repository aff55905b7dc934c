package chat

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cleave/cleave/internal/text/ordered"
	"github.com/cleave/cleave/internal/text/turn"
)

// A Message is one turn of a conversation.
type Message struct {
	Role, Content, Name, Reasoning string
	Calls                          []turn.Call
	// CallID is that of the call which a tool's message answers.
	CallID string
}

// A form is a way of showing messages to a template.
type form struct {
	// DeepSeek's templates want arguments as text, and gpt-oss's takes no content beside reasoning and a call.
	argumentsAsText, callsWithoutContent bool
	// Mistral's take no message of the user's straight after a result.
	textInResults bool
}

func (f form) values(messages []Message) ([]any, error) {
	var values []any
	for i, m := range messages {
		if f.textInResults && i > 0 && m.Role == "user" && messages[i-1].Role == "tool" {
			values[len(values)-1].(*ordered.Object).Set("content", messages[i-1].Content+"\n\n"+m.Content)
			continue
		}
		if f.callsWithoutContent && m.Calls != nil {
			m.Reasoning, m.Content = strings.TrimSpace(m.Reasoning+"\n"+m.Content), ""
		}
		value := ordered.NewObject("role", m.Role, "content", m.Content)
		for _, field := range [][2]string{{"name", m.Name}, {"reasoning_content", m.Reasoning}, {"thinking", m.Reasoning}, {"tool_call_id", m.CallID}} {
			if field[1] != "" {
				value.Set(field[0], field[1])
			}
		}
		var calls []any
		for j, call := range m.Calls {
			arguments, err := ordered.Parse([]byte(cmp.Or(call.Arguments, "{}")))
			if err != nil {
				return nil, fmt.Errorf("messages[%d].tool_calls[%d]: the arguments are not JSON: %w", i, j, err)
			} else if f.argumentsAsText {
				arguments = cmp.Or(call.Arguments, "{}")
			}
			calls = append(calls, ordered.NewObject("id", call.ID, "type", "function", "function", ordered.NewObject("name", call.Name, "arguments", arguments)))
		}
		if values = append(values, value); calls != nil {
			value.Set("tool_calls", calls)
		}
	}
	return values, nil
}
