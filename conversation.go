package cleave

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/cleave/cleave/internal/text/chat"
	"github.com/cleave/cleave/internal/text/ordered"
	"github.com/cleave/cleave/internal/text/schema"
	"github.com/cleave/cleave/internal/text/turn"
)

// A Message is one turn of a conversation. See Prompt.Messages.
type Message struct {
	// Role is "system", "user", "assistant", "tool" or another that the model's template knows.
	Role    string `json:"role"`
	Content string `json:"content"`
	// Name is the speaker's, for the templates that show one.
	Name string `json:"name,omitempty"`
	// Reasoning is what an assistant thought before it answered.
	Reasoning string `json:"reasoning_content,omitempty"`
	// ToolCalls are an assistant's. The pointer keeps Message comparable.
	ToolCalls *[]ToolCall `json:"tool_calls,omitempty"`
	// ToolCallID is that of the call which a tool's message answers.
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// A ToolCall asks the caller to run a function.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is a JSON object.
	Arguments string `json:"arguments"`
}

func (p Prompt) conversation() (c chat.Conversation, err error) {
	if p.ContinueFinalMessage {
		c.Ending = chat.Continued
	} else if p.NoGenerationPrompt {
		c.Ending = chat.Closed
	}
	for _, m := range p.Messages {
		message := chat.Message{Role: m.Role, Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, CallID: m.ToolCallID}
		for _, call := range *cmp.Or(m.ToolCalls, new([]ToolCall)) {
			message.Calls = append(message.Calls, turn.Call(call))
		}
		c.Messages = append(c.Messages, message)
	}
	for i, text := range p.Tools {
		tool, err := schema.Parse(text)
		if err != nil {
			return c, fmt.Errorf("%w: tools[%d]: %w", ErrInvalidPrompt, i, err)
		}
		c.Tools = append(c.Tools, tool)
	}
	c.Variables = map[string]any{}
	for name, value := range p.TemplateVariables {
		text, err := json.Marshal(value)
		if err == nil {
			c.Variables[name], err = ordered.Parse(text)
		}
		if err != nil {
			return c, fmt.Errorf("%w: the template variable %.100q: %w", ErrInvalidPrompt, name, err)
		}
	}
	return c, nil
}

var (
	toolChoices = map[string]turn.Choice{"": turn.MayCall, "auto": turn.MayCall, "required": turn.MustCall, "none": turn.MustNotCall}
	// A name goes between markers, and into JSON as it is. The pattern takes megabytes, so it waits for a request with tools.
	toolName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-\pL\pN_.:/]{1,128}$`) })
)

// describeTurn says what the reply to a conversation may hold.
func (p Prompt) describeTurn(c chat.Conversation, text string, format turn.Format) (*turn.Request, error) {
	r := &turn.Request{Format: format, Prompt: text, Single: p.SingleToolCall, Continues: p.ContinueFinalMessage}
	if r.Continues {
		r.Begun = p.Messages[len(p.Messages)-1].Content
	}
	for _, m := range c.Messages {
		r.EarlierCalls += len(m.Calls)
	}
	for i, value := range c.Tools {
		whole, _ := value.(*ordered.Object)
		function := ordered.Member[*ordered.Object](whole, "function")
		tool := turn.Tool{Name: ordered.Member[string](function, "name"), Parameters: function.Get("parameters"), Strict: function.Get("strict") == true}
		if whole.Get("type") != "function" || !toolName().MatchString(tool.Name) {
			return nil, fmt.Errorf(`tools[%d]: want {"type": "function", "function": {"name": ...}}, with a name of up to 128 letters, digits and -_.:/`, i)
		}
		r.Tools = append(r.Tools, tool)
	}
	var known bool
	if r.Choice, known = toolChoices[p.ToolChoice]; p.ForcedTool != "" {
		r.Choice, r.Single = turn.MustCall, true
		r.Tools = slices.DeleteFunc(r.Tools, func(t turn.Tool) bool { return t.Name != p.ForcedTool })
	}
	switch {
	case !known:
		return nil, fmt.Errorf("tool_choice %.40q: want auto, none or required", p.ToolChoice)
	case p.ForcedTool != "" && len(r.Tools) == 0:
		return nil, fmt.Errorf("tool_choice: there is no tool %.200q", p.ForcedTool)
	case r.Choice == turn.MustCall && len(r.Tools) == 0:
		return nil, errors.New("tool_choice: a call is required, and there are no tools")
	case len(r.Tools) > 0 && !format.HasCalls():
		return nil, errors.New("tools: the model's chat template has no format of tool calls that cleave knows")
	}
	return r, nil
}
