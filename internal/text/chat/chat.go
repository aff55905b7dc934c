// Package chat renders a conversation with a model's Jinja template, as transformers' apply_chat_template does.
package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/cleave/cleave/internal/text/jinja"
	"github.com/cleave/cleave/internal/text/turn"
)

// A Conversation has JSON as values of package ordered.
type Conversation struct {
	Messages  []Message
	Tools     []any
	Variables map[string]any
	Ending    Ending
}

// An Ending says where a prompt ends.
type Ending int

// A prompt ends where the assistant's next message begins, after the last message, or within it.
const (
	OpenReply Ending = iota
	Closed
	Continued
)

// A Template is safe for concurrent use.
type Template struct {
	usual *program
	// forTools is nil unless the model has another template for a conversation with tools.
	forTools func() (*program, error)
	tokens   map[string]string
}

type program struct {
	*jinja.Template
	format turn.Format
}

func compile(source string) (*program, error) {
	if len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("it has %d bytes; want 1 to %d", len(source), maxTemplateBytes)
	}
	compiled, err := jinja.Compile(source)
	return &program{compiled, turn.Find(source)}, err
}

// Render returns the text of a conversation, and the format of a reply. The text has all its special tokens, so
// none may be added when it is encoded.
func (t *Template) Render(c Conversation) (text string, _ turn.Format, err error) {
	p := t.usual
	if len(c.Messages) == 0 {
		return "", turn.Format{}, errors.New("the conversation has no messages")
	} else if c.Tools != nil && t.forTools != nil {
		if p, err = t.forTools(); err != nil {
			return "", turn.Format{}, err
		}
	}
	variables := map[string]any{"tools": nil, "documents": nil}
	for name, token := range t.tokens {
		variables[name] = token
	}
	if maps.Copy(variables, c.Variables); c.Tools != nil {
		variables["tools"] = c.Tools
	}
	variables["add_generation_prompt"] = c.Ending == OpenReply
	messages, last := slices.Clone(c.Messages), len(c.Messages)-1
	for i, m := range messages {
		messages[i].Content = p.format.Restore(m.Content, m.Calls)
	}
	if c.Ending == Continued {
		messages[last].Content += continueMark + " "
	}
	if text, err = p.render(messages, variables); err == nil && c.Ending == Continued {
		text, err = cutAtMark(text, c.Messages[last].Content)
	}
	return text, p.format, err
}

// render goes on to other forms of a history with calls if a template refuses the usual one, and returns the first error.
func (p *program) render(messages []Message, variables map[string]any) (string, error) {
	var first error
	for _, form := range []form{{}, {argumentsAsText: true}, {callsWithoutContent: true}, {textInResults: true}} {
		values, err := form.values(messages)
		if err != nil {
			return "", err
		}
		variables["messages"] = values
		text, err := p.Render(variables)
		if err == nil {
			return text, nil
		} else if first == nil {
			first = err
		}
		if !slices.ContainsFunc(messages, func(m Message) bool { return m.Calls != nil }) {
			break
		}
	}
	return "", first
}

// continueMark is transformers' own, which some templates look for.
const continueMark = "CONTINUE_FINAL_MESSAGE_TAG"

func cutAtMark(text, content string) (string, error) {
	at := strings.LastIndex(text, continueMark)
	if at < 0 || !strings.Contains(text, strings.TrimSpace(content)) {
		return "", errors.New("it changes or leaves out the last message, so that cannot be continued")
	} else if strings.HasPrefix(text[at:], continueMark+" ") {
		return text[:at], nil
	}
	return strings.TrimRightFunc(text[:at], unicode.IsSpace), nil // it trims messages
}
