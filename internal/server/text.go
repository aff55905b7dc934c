package server

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/cleave/cleave"
)

// defaultTextTokens is OpenAI's default for max_tokens.
const defaultTextTokens = 16

func (s *Server) completeText(w *response, httpRequest *http.Request) error {
	f, err := readBody(httpRequest)
	if err != nil {
		return err
	}
	defaults := s.model.Defaults()
	defaults.MaxNewTokens = cmp.Or(defaults.MaxNewTokens, defaultTextTokens)
	r := readRequest(f, defaults)
	r.prompts = readPrompts(f)
	r.logprobs = readNumber(f, "logprobs", &r.decoding.TopLogprobs, 0, maxTopLogprobs)
	r.decoding.PromptOnly = readNumber(f, "max_tokens", &r.decoding.MaxNewTokens, 0, math.MaxInt32) && r.decoding.MaxNewTokens == 0
	var echo bool
	f.readBool("echo", &echo)
	r.decoding.ScorePrompt = echo && r.logprobs
	if err := f.finish(); err != nil {
		return err
	}
	offsets := map[int]int{} // of each choice that has begun, in characters
	return s.complete(httpRequest.Context(), w, r, format{"cmpl-", "text_completion", "text_completion", func(index int, piece cleave.Completion) object {
		choice, logprobs := object{"text": piece.Text, "logprobs": nil}, newTextLogprobs(s.spell)
		if _, begun := offsets[index]; !begun {
			prompt := s.promptText(r.prompts[index/r.n])
			if offsets[index] = utf8.RuneCountInString(prompt); echo {
				choice["text"] = prompt + piece.Text
			}
			if r.decoding.ScorePrompt {
				logprobs.addPrompt(piece, prompt)
			}
		}
		if r.logprobs {
			choice["logprobs"], offsets[index] = logprobs, logprobs.addGenerated(piece, offsets[index])
		}
		return choice
	}})
}

// promptText is empty for token ids without a tokenizer.
func (s *Server) promptText(prompt cleave.Prompt) string {
	if tokenizer, err := s.model.Tokenizer(); err == nil && prompt.IDs != nil {
		return tokenizer.Decode(prompt.IDs)
	}
	return prompt.Text
}

func readPrompts(f *fields) []cleave.Prompt {
	var prompts []cleave.Prompt
	var texts oneOrMany[*string]
	var lists oneOrMany[tokenIDs]
	if value := f.take("prompt"); json.Unmarshal(value, &texts) == nil && !slices.Contains(texts, nil) {
		for _, text := range texts {
			prompts = append(prompts, cleave.Prompt{Text: *text})
		}
	} else if json.Unmarshal(value, &lists) == nil {
		for _, ids := range lists {
			prompts = append(prompts, cleave.Prompt{IDs: ids})
		}
	}
	f.require(len(prompts) > 0, "prompt", "a string, a list of token ids, or a list of either")
	return prompts
}
