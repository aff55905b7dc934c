package text

import "strings"

type stopStrings []string

// Stopper returns a test of whether the last token completes a stop string. As in transformers,
// the string may start in the prompt and end inside the token.
func (c *Codec) Stopper(stops []string) func(tokens []int) bool {
	// A token has at least one byte. The margin covers a character cut at the window's start.
	window := 8
	for _, stop := range stops {
		window = max(window, len(stop)+8)
	}
	return func(tokens []int) bool {
		tokens = tokens[max(len(tokens)-window, 0):]
		before, after := c.Decode(tokens[:len(tokens)-1], false), c.Decode(tokens, false)
		same := 0
		for same < min(len(before), len(after)) && before[same] == after[same] {
			same++
		}
		for _, stop := range stops {
			if strings.Contains(after[max(same-len(stop)+1, 0):], stop) {
				return true
			}
		}
		return false
	}
}

// split returns the start of text that no stop string can claim, and whether one follows it whole.
func (stops stopStrings) split(text string) (safe string, stopped bool) {
	whole, partial := len(text), len(text)
	for _, stop := range stops {
		if at := strings.Index(text, stop); at >= 0 {
			whole = min(whole, at)
		}
		for at := max(len(text)-len(stop)+1, 0); at < partial; at++ {
			if strings.HasPrefix(stop, text[at:]) {
				partial = at
			}
		}
	}
	if whole < len(text) {
		return text[:whole], true
	}
	return text[:partial], false
}
