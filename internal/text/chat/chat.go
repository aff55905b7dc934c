// Package chat renders a conversation with a model's Jinja template, as transformers'
// apply_chat_template does. A template is a program: it must come from the model or the operator.
package chat

import (
	"errors"
	"fmt"
	"maps"

	"github.com/ardanlabs/jinja"
)

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	Name    string `json:"name,omitempty"`
}

// A Template is safe for concurrent use.
type Template struct {
	compiled *jinja.Template
	globals  map[string]jinja.Value
}

// compile prepares a template that may name the special tokens, such as bos_token.
func compile(source string, tokens map[string]string) (t *Template, err error) {
	defer recoverTo(&err)
	if source == "" || len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("it has %d bytes; want 1 to %d", len(source), maxTemplateBytes)
	}
	rewritten, texts, err := rewrite(source)
	if err != nil {
		return nil, err
	}
	t = &Template{globals: map[string]jinja.Value{
		"tools": jinja.None(), "documents": jinja.None(), textsName: jinja.NewList(texts), spacesName: jinja.NewString(spaces),
		"range": jinja.NewCallable("range", limitedRange),
	}}
	for name, filter := range ownFilters {
		t.globals[ownPrefix+name] = jinja.NewCallable(name, filter)
	}
	for name, token := range tokens {
		t.globals[name] = jinja.NewString(token)
	}
	t.compiled, err = jinja.Compile(rewritten)
	return t, err
}

// recoverTo catches the panics of the library, which takes the types of values on trust.
func recoverTo(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

// Render returns the text of a conversation. With openReply, it ends where the assistant's next
// message begins. The text has all its special tokens, so none may be added when it is encoded.
func (t *Template) Render(messages []Message, openReply bool) (text string, err error) {
	defer recoverTo(&err)
	if len(messages) == 0 {
		return "", errors.New("the conversation has no messages")
	}
	list := make([]jinja.Value, len(messages))
	for i, message := range messages {
		list[i] = jinja.NewDict()
		fields := list[i].AsDict()
		fields.Set("role", jinja.NewString(message.Role))
		fields.Set("content", jinja.NewString(message.Content))
		if message.Name != "" {
			fields.Set("name", jinja.NewString(message.Name))
		}
	}
	values := maps.Clone(t.globals)
	values["messages"], values["add_generation_prompt"] = jinja.NewList(list), jinja.NewBool(openReply)
	limitMacros(values)
	return t.compiled.RenderValues(values)
}
