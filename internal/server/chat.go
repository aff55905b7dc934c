package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/cleave/cleave"
)

// ReplyTokens is the length of a chat reply unless the user sets one: the model's max_new_tokens, or
// else as much as its context holds.
func ReplyTokens(model *cleave.Model) int {
	const withoutContextLimit = 2048
	return cmp.Or(model.Defaults().MaxNewTokens, model.Info().Context, withoutContextLimit)
}

func (s *Server) completeChat(w *response, httpRequest *http.Request) error {
	f, err := readBody(httpRequest)
	if err != nil {
		return err
	}
	defaults := s.model.Defaults()
	defaults.MaxNewTokens = ReplyTokens(s.model)
	r := readRequest(f, defaults)
	r.prompts = []cleave.Prompt{{Messages: readMessages(f)}}
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		readNumber(f, name, &r.decoding.MaxNewTokens, 1, math.MaxInt32)
	}
	f.readBool("logprobs", &r.logprobs)
	readNumber(f, "top_logprobs", &r.decoding.TopLogprobs, 0, maxTopLogprobs)
	f.require(r.logprobs || r.decoding.TopLogprobs == 0, "top_logprobs", "logprobs to be true")
	if err := f.finish(); err != nil {
		return err
	}
	begun := map[int]bool{}
	return s.complete(httpRequest.Context(), w, r, format{"chatcmpl-", "chat.completion", "chat.completion.chunk", func(index int, piece cleave.Completion) object {
		message, choice := object{"content": piece.Text}, object{"logprobs": nil}
		if !begun[index] {
			message["role"], begun[index] = "assistant", true
		}
		if r.stream {
			choice["delta"] = message
		} else {
			choice["message"], message["refusal"] = message, nil
		}
		if r.logprobs {
			choice["logprobs"] = s.chatLogprobs(piece)
		}
		return choice
	}})
}

func readMessages(f *fields) []cleave.Message {
	const want, roles = "a list of one or more messages", "system, developer, user, assistant or tool"
	var list []json.RawMessage
	f.read("messages", &list, want)
	f.require(len(list) > 0, "messages", want)
	var messages []cleave.Message
	for i := 0; i < len(list) && f.err == nil; i++ {
		f.within(fmt.Sprintf("messages[%d]", i), list[i], func(f *fields) {
			var m cleave.Message
			if f.read("role", &m.Role, roles); m.Role == "developer" { // OpenAI's newer name, which templates do not know
				m.Role = "system"
			}
			f.require(slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role), "role", roles)
			f.read("name", &m.Name, "a string")
			f.allowOnly("tool_calls", "[]")
			f.allowOnly("annotations", "[]")
			m.Content = readContent(f)
			messages = append(messages, m)
		})
	}
	return messages
}

// readContent takes a string or a list of text parts, which become lines.
func readContent(f *fields) string {
	var text string
	var parts []json.RawMessage
	value := f.take("content")
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	f.require(json.Unmarshal(value, &parts) == nil, "content", "a string or a list of text parts")
	lines := make([]string, len(parts))
	for i := 0; i < len(parts) && f.err == nil; i++ {
		f.within(fmt.Sprintf("content[%d]", i), parts[i], func(part *fields) {
			var kind string
			part.read("type", &kind, "a string")
			part.require(kind == "text", "type", fmt.Sprintf("text; %.40q is not supported, as cleave runs only the language model", kind))
			part.require(part.read("text", &lines[i], "a string"), "text", "a string")
		})
	}
	return strings.Join(lines, "\n")
}
