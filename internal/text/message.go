package text

import (
	"slices"

	"github.com/cleave/cleave/internal/text/turn"
)

// A Message takes an assistant's reply apart, token by token.
type Message struct {
	*turn.Parser
	codec   *Codec
	markers []string
	text    *Reply
}

// NewMessage starts a reply that ends before any of the stop strings.
func (c *Codec) NewMessage(request *turn.Request, stops []string) *Message {
	isSpecial := func(marker string) bool {
		_, ok := c.SpecialID(marker)
		return ok
	}
	return &Message{turn.NewParser(request, isSpecial), c, request.Markers(), &Reply{decoder: c.NewStream(nil, false), stops: stops}}
}

// Push returns what one more token settles. Of the special tokens, only the format's markers count.
func (m *Message) Push(id int, last bool) turn.Part {
	ids := []int{id}
	if m.codec.IsSpecial(id) && !slices.Contains(m.markers, m.codec.Piece(id)) {
		ids = nil
	}
	return m.Parser.Push(m.text.Push(ids, last))
}
