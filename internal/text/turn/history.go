package turn

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/cleave/cleave/internal/text/ordered"
)

// takenPrefix starts the id of a call that a Parser took out of a content where the template needs it.
const takenPrefix = "call_in_text_"

func (r *Request) callID(name string, index int) string {
	const length = 9 // Mistral's templates take no other
	switch {
	case r.calls.numbered:
		return fmt.Sprintf("functions.%s:%d", name, r.EarlierCalls+index)
	case r.callsInContent:
		return takenPrefix + rand.Text()[:length]
	}
	return rand.Text()[:length]
}

// Restore puts such calls back. SmolLM3 makes a call again if it cannot see that it has. Any other content stays
// as it is, and so gives transformers' prompt.
func (f Format) Restore(content string, calls []Call) string {
	var texts []string
	for _, call := range calls {
		if !f.callsInContent || !strings.HasPrefix(call.ID, takenPrefix) {
			continue
		}
		arguments, _ := ordered.Parse([]byte(call.Arguments))
		if object, ok := arguments.(*ordered.Object); ok {
			texts = append(texts, f.calls.write(call.Name, object))
		}
	}
	if texts == nil {
		return content
	} else if content != "" {
		content += "\n"
	}
	return content + f.calls.written[0] + strings.Join(texts, f.calls.written[1]) + f.calls.written[2]
}

func (c *callFormat) write(name string, arguments *ordered.Object) string {
	if c.notation == inEnvelope {
		return string(ordered.Append(nil, ordered.NewObject("name", name, c.argumentsKey, arguments)))
	}
	var pairs []string
	for key, value := range arguments.All() {
		pairs = append(pairs, key+"="+string(ordered.Append(nil, value)))
	}
	return name + "(" + strings.Join(pairs, ", ") + ")"
}
