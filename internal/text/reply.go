package text

import (
	"strings"

	"github.com/cleave/cleave/internal/text/tokenizer"
)

// A Reply holds back text until it is known not to be part of a stop string. A nil Reply has no text.
type Reply struct {
	decoder *tokenizer.Stream
	stops   stopStrings
	held    string
}

// NewReply decodes the tokens that follow a prompt, without the special ones.
func (c *Codec) NewReply(prompt []int, stops []string) *Reply {
	return &Reply{decoder: c.NewStream(prompt, true), stops: stops}
}

// Push returns the text that some more tokens settle.
func (r *Reply) Push(ids []int, last bool) string {
	if r == nil {
		return ""
	}
	var added strings.Builder
	for _, id := range ids {
		added.WriteString(r.decoder.Push(id))
	}
	if last {
		added.WriteString(r.decoder.Flush())
	}
	text := r.held + added.String()
	safe, stopped := r.stops.split(text)
	if last && !stopped {
		return text
	}
	r.held = text[len(safe):]
	return safe
}
