package server

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cleave/cleave"
)

// textLogprobs is the "logprobs" of a text completion. The first token of a prompt has nulls, as
// nothing comes before it.
type textLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []*float32           `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
	spell    func(id int) string
}

func newTextLogprobs(spell func(id int) string) *textLogprobs {
	return &textLogprobs{[]string{}, []*float32{}, []map[string]float32{}, []int{}, spell}
}

func (l *textLogprobs) addScores(ids []int, logprobs []float32, others [][]cleave.TokenLogprob) {
	for i, id := range ids {
		token := l.spell(id)
		top := map[string]float32{token: logprobs[i]}
		if others != nil {
			// Of two that read alike the likelier stays, so that the largest value is the greedy token's.
			for _, other := range slices.Backward(others[i]) {
				top[l.spell(other.ID)] = other.Logprob
			}
		}
		l.Tokens, l.Logprobs, l.Top = append(l.Tokens, token), append(l.Logprobs, &logprobs[i]), append(l.Top, top)
	}
}

// addPrompt comes before any other tokens.
func (l *textLogprobs) addPrompt(piece cleave.Completion, text string) {
	l.Tokens, l.Logprobs, l.Top = append(l.Tokens, l.spell(piece.PromptIDs[0])), append(l.Logprobs, nil), append(l.Top, nil)
	l.addScores(piece.PromptIDs[1:], piece.PromptLogprobs, piece.PromptTopLogprobs)
	l.Offsets = locate(l.Tokens, text)
}

// addGenerated describes tokens that start at the given offset, and returns where they end.
func (l *textLogprobs) addGenerated(piece cleave.Completion, offset int) int {
	l.addScores(piece.IDs, piece.Logprobs, piece.TopLogprobs)
	for _, token := range l.Tokens[len(l.Offsets):] {
		l.Offsets = append(l.Offsets, offset)
		offset += utf8.RuneCountInString(token)
	}
	return offset
}

// locate returns the character of text at which each token starts. Lengths alone would not do: the
// text lacks an added BOS and a first token's added space, and a token may hold part of a character.
// A token that is not found takes no room, and widens the search for the next.
func locate(tokens []string, text string) []int {
	offsets, at, slack := make([]int, len(tokens)), 0, 0
	for i, token := range tokens {
		offsets[i] = at
		whole := strings.Trim(token, string(utf8.RuneError))
		if at == 0 && !strings.HasPrefix(text, whole) && strings.HasPrefix(" "+text, whole) {
			whole = whole[1:]
		}
		if strings.HasPrefix(token, string(utf8.RuneError)) {
			slack += len(token)
		}
		start := strings.Index(text[:min(slack+len(whole), len(text))], whole)
		if start < 0 || whole == "" {
			slack += len(token) + utf8.UTFMax
			continue
		}
		if strings.HasPrefix(token, whole) {
			offsets[i] += utf8.RuneCountInString(text[:start])
		}
		end := start + len(whole)
		at, text, slack = at+utf8.RuneCountInString(text[:end]), text[end:], len(token)-len(whole)
	}
	return offsets
}

func (s *Server) chatLogprobs(piece cleave.Completion) object {
	content := make([]object, len(piece.IDs))
	for i, id := range piece.IDs {
		top := []object{}
		if piece.TopLogprobs != nil {
			for _, other := range piece.TopLogprobs[i] {
				top = append(top, s.describeToken(other.ID, other.Logprob))
			}
		}
		content[i] = s.describeToken(id, piece.Logprobs[i])
		content[i]["top_logprobs"] = top
	}
	return object{"content": content, "refusal": nil}
}

// describeToken gives no bytes for a token that holds only part of a character.
func (s *Server) describeToken(id int, logprob float32) object {
	token := s.spell(id)
	var bytes []int
	if !strings.ContainsRune(token, utf8.RuneError) {
		for _, b := range []byte(token) {
			bytes = append(bytes, int(b))
		}
	}
	return object{"token": token, "logprob": logprob, "bytes": bytes}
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
