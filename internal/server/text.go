package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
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
	var echo bool
	if f.readBool("echo", &echo); echo && (r.logprobs || slices.ContainsFunc(r.prompts, func(p cleave.Prompt) bool { return p.IDs != nil })) {
		f.fail(invalid("echo", "it is not supported with logprobs or with token ids"))
	}
	if err := f.finish(); err != nil {
		return err
	}
	offsets := map[int]int{} // of each choice that has begun, in characters
	return s.complete(httpRequest.Context(), w, r, format{"cmpl-", "text_completion", "text_completion", func(index int, piece cleave.Completion) object {
		choice, prompt := object{"text": piece.Text, "logprobs": nil}, r.prompts[index/r.n].Text
		if _, begun := offsets[index]; !begun {
			if offsets[index] = utf8.RuneCountInString(prompt); echo {
				choice["text"] = prompt + piece.Text
			}
		}
		if r.logprobs {
			choice["logprobs"], offsets[index] = s.textLogprobs(piece, offsets[index])
		}
		return choice
	}})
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

// textLogprobs describes tokens that start at the given offset, and returns where they end.
func (s *Server) textLogprobs(piece cleave.Completion, offset int) (object, int) {
	tokens, offsets, tops := make([]string, len(piece.IDs)), make([]int, len(piece.IDs)), make([]map[string]float32, len(piece.IDs))
	for i, id := range piece.IDs {
		tokens[i], offsets[i], tops[i] = s.spell(id), offset, map[string]float32{}
		offset += utf8.RuneCountInString(tokens[i])
		if piece.TopLogprobs != nil {
			for _, other := range slices.Backward(piece.TopLogprobs[i]) { // of two that read alike, the likelier stays
				tops[i][s.spell(other.ID)] = other.Logprob
			}
		}
		tops[i][tokens[i]] = piece.Logprobs[i]
	}
	return object{"tokens": tokens, "token_logprobs": piece.Logprobs, "top_logprobs": tops, "text_offset": offsets}, offset
}

// speller returns a function for the text of one token.
func speller(model *cleave.Model) func(id int) string {
	tokenizer, err := model.Tokenizer()
	var before []int // a token loses its leading space at the start of a text
	if err == nil {
		before, err = tokenizer.Encode("a")
	}
	if err != nil {
		return func(id int) string { return fmt.Sprint("token_id:", id) }
	}
	lead := tokenizer.Decode(before)
	return func(id int) string {
		return strings.TrimPrefix(tokenizer.Decode(append(slices.Clip(before), id)), lead)
	}
}
