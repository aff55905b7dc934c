package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/cleave/cleave"
)

// This file has what the three routes for conversations read alike.

const wantText = "a string or a list of text parts"

// readText takes a string, or a list of parts of some kinds, which become lines.
func readText(f *fields, name string, value json.RawMessage, kinds ...string) string {
	var text string
	if value == nil || json.Unmarshal(value, &text) == nil {
		return text
	}
	var lines []string
	f.each(name, value, wantText, func(part *fields) {
		var kind, line string
		part.read("type", &kind, "a string")
		part.require(slices.Contains(kinds, kind), "type", fmt.Sprintf("%s; %.40q is not supported, as cleave runs only the language model", kinds[0], kind))
		part.need("text", &line)
		part.ignoreRest()
		lines = append(lines, line)
	})
	return strings.Join(lines, "\n")
}

// readCall takes the arguments as an object, or as a string that holds one.
func readCall(f *fields, argumentsName string, call *cleave.ToolCall) {
	f.need("name", &call.Name)
	if value := f.take(argumentsName); json.Unmarshal(value, &call.Arguments) != nil {
		call.Arguments = string(value)
	}
}

func addCall(m *cleave.Message, call cleave.ToolCall) {
	m.ToolCalls = cmp.Or(m.ToolCalls, new([]cleave.ToolCall))
	*m.ToolCalls = append(*m.ToolCalls, call)
}

// readTool gives a tool with flat members the form of a chat request's.
func readTool(f *fields, parametersName string) json.RawMessage {
	var function struct {
		Name        string          `json:"name"`
		Description *string         `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		Strict      bool            `json:"strict,omitempty"`
	}
	f.need("name", &function.Name)
	f.read("description", &function.Description, "a string")
	f.readBool("strict", &function.Strict)
	// Several templates fail on a tool without a description.
	function.Parameters, function.Description = f.take(parametersName), cmp.Or(function.Description, new(string))
	text, _ := json.Marshal(function) // all of it came from JSON
	return fmt.Appendf(nil, `{"type":"function","function":%s}`, text)
}

// readToolChoice reads OpenAI's two parameters. readName finds the tool in a choice that is an object.
func readToolChoice(f *fields, prompt *cleave.Prompt, readName func(*fields)) {
	if value := f.take("tool_choice"); value != nil && json.Unmarshal(value, &prompt.ToolChoice) != nil {
		f.within("tool_choice", value, func(choice *fields) {
			choice.allowOnly("type", `"function"`)
			readName(choice)
			choice.require(prompt.ForcedTool != "", "name", "that of a tool")
		})
	}
	parallel := true
	f.readBool("parallel_tool_calls", &parallel)
	prompt.SingleToolCall = !parallel
}

func readTemplateVariables(f *fields, prompt *cleave.Prompt) {
	var given map[string]json.RawMessage
	f.read("chat_template_kwargs", &given, "an object")
	prompt.TemplateVariables = map[string]any{}
	for name, value := range given {
		prompt.TemplateVariables[name] = value
	}
}

// setVariable gives way to chat_template_kwargs, which have been read.
func setVariable(prompt *cleave.Prompt, name string, value any) {
	if _, given := prompt.TemplateVariables[name]; !given {
		prompt.TemplateVariables[name] = value
	}
}

// setThinking uses both names that templates have for it.
func setThinking(prompt *cleave.Prompt, on bool) {
	setVariable(prompt, "enable_thinking", on)
	setVariable(prompt, "thinking", on)
}

func readEffort(f *fields, name string, prompt *cleave.Prompt) {
	var effort string
	if f.read(name, &effort, "a string") {
		setVariable(prompt, "reasoning_effort", effort)
	}
	if effort == "none" {
		setThinking(prompt, false)
	}
}

// readFormat reads an object that asks for JSON. A chat request has the schema one level down, under nested.
func readFormat(f *fields, name, nested string, d *cleave.Decoding) {
	value := f.take(name)
	if value == nil {
		return
	}
	readSchema := func(f *fields) {
		d.JSONSchema = f.take("schema")
		f.require(d.JSONSchema != nil, "schema", "a JSON Schema")
		f.ignore("name", "description", "strict") // a schema is always enforced
	}
	f.within(name, value, func(f *fields) {
		var kind string
		switch f.read("type", &kind, "a string"); {
		case kind == "json_object":
			d.JSONSchema = json.RawMessage(`{"type": "object"}`)
		case kind == "json_schema" && nested == "":
			readSchema(f)
		case kind == "json_schema":
			f.within(nested, f.take(nested), readSchema)
		default:
			f.require(kind == "text", "type", "text, json_object or json_schema")
		}
	})
}

// A history puts items and blocks together as the messages that templates expect.
type history struct {
	system []string
	turns  []cleave.Message
}

// turn returns the message that neighbouring parts of one role share.
func (h *history) turn(role string) *cleave.Message {
	if len(h.turns) == 0 || h.turns[len(h.turns)-1].Role != role {
		h.turns = append(h.turns, cleave.Message{Role: role})
	}
	return &h.turns[len(h.turns)-1]
}

func (h *history) readCall(f *fields, idName, argumentsName string) {
	var call cleave.ToolCall
	f.need(idName, &call.ID)
	readCall(f, argumentsName, &call)
	addCall(h.turn("assistant"), call)
}

func (h *history) readResult(f *fields, idName, textName string, kinds ...string) {
	m := cleave.Message{Role: "tool", Content: readText(f, textName, f.take(textName), kinds...)}
	f.need(idName, &m.ToolCallID)
	h.turns = append(h.turns, m)
}

func appendLine(to *string, line string) {
	if *to != "" && line != "" {
		*to += "\n"
	}
	*to += line
}

// say adds a text. Many templates want the roles to alternate, and a system message only at the start. A later one
// goes in as the user's, where it leaves the cached prefix alone.
func (h *history) say(role, text string) {
	if role == "system" && len(h.turns) == 0 {
		h.system = append(h.system, text)
		return
	} else if role == "system" {
		role = "user"
	}
	appendLine(&h.turn(role).Content, text)
}

func (h *history) messages() []cleave.Message {
	system := strings.Join(slices.DeleteFunc(h.system, func(text string) bool { return text == "" }), "\n\n")
	if system == "" {
		return h.turns
	}
	return slices.Insert(h.turns, 0, cleave.Message{Role: "system", Content: system})
}
