package turn

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cleave/cleave/internal/text/grammar"
)

// A Part is what some more text adds to a turn.
type Part struct {
	Reasoning, Content string
	Calls              []Call
}

// A Parser takes a reply apart as it comes. It holds back what may yet become a marker, and a call until it is whole.
type Parser struct {
	*Request
	stage stage
	// special has the markers that are never text, and hidden those that are none in the content.
	special, hidden *grammar.Language
	unread          []byte
	// inCall says that unread starts with a call, and failed that one turned out to be none.
	inCall, failed bool
	// space is held until it is known to lie within the reasoning or the content.
	space                  string
	hasReasoning, hasTexts bool
	// reopened marks a further block of reasoning that has no text yet.
	reopened bool
	count    int
	part     Part
}

// NewParser takes a test of whether a marker is a special token.
func NewParser(r *Request, isSpecial func(marker string) bool) *Parser {
	special := slices.DeleteFunc(r.Markers(), func(marker string) bool { return !isSpecial(marker) })
	whole := slices.DeleteFunc(r.callMarkers(), func(marker string) bool { return strings.HasSuffix(marker, "=") })
	b := &grammar.Builder{}
	p := &Parser{Request: r, stage: r.stage(), special: b.Words(special...), hidden: b.Words(append(special, whole...)...)}
	p.hasReasoning, p.hasTexts = r.Continues && p.stage == inReasoning, r.Continues && p.stage != inReasoning
	return p
}

// Reasons reports whether the reply is within its reasoning.
func (p *Parser) Reasons() bool { return p.stage == inReasoning }

// Called reports whether there has been a call.
func (p *Parser) Called() bool { return p.count > 0 }

// Push takes whole characters.
func (p *Parser) Push(text string) Part {
	// Reading a long call again at each token would take quadratic time. All end with one of these.
	if p.unread = append(p.unread, text...); !p.inCall || strings.ContainsAny(text, ">]}") {
		p.read(false)
	}
	return p.take()
}

// Finish returns what was held back. A call that is not whole counts as text, unless a limit has cut it off.
func (p *Parser) Finish(cutOff bool) Part {
	if p.read(true); p.inCall {
		if p.inCall, p.failed = false, true; cutOff && (p.calls.unmarked == "" || p.namesTool()) {
			p.unread, p.space = nil, ""
		}
		if length, _ := p.hidden.Longest(string(p.unread)); length > 0 { // it was meant as a call, so "<function=" is no text either
			p.hidden = new(grammar.Builder).Words(p.Markers()...)
		}
		p.read(true)
	}
	if p.stage != inReasoning && p.count == 0 && (p.hasTexts || !p.hasReasoning) {
		p.part.Content += p.space
	}
	return p.take()
}

func (p *Parser) namesTool() bool {
	return slices.ContainsFunc(p.Tools, func(t Tool) bool { return strings.Contains(string(p.unread), `"`+t.Name+`"`) })
}

func (p *Parser) take() Part {
	part := p.part
	p.part = Part{}
	return part
}

// A rule says what a marker does.
type rule struct {
	marker *grammar.Language
	apply  func(length int) (consumed int)
}

func skip(length int) int { return length }

func (p *Parser) enter(next stage) func(int) int {
	return func(length int) int {
		p.stage, p.space, p.reopened = next, "", p.hasReasoning
		return length
	}
}

// rules returns those that hold now. The first that matches wins.
func (p *Parser) rules() (rules []rule) {
	r := p.reasoning
	if p.stage == inReasoning {
		return []rule{{r.close.language(), p.enter(afterReasoning)}, {p.special, skip}}
	} else if p.Schema != nil && p.hasTexts {
		return nil // a marker within JSON is part of a string
	}
	if r != nil && (r.header != "" || !p.hasTexts) { // some models reason twice
		rules = append(rules, rule{r.open.language(), p.enter(inReasoning)}, rule{r.close.language(), p.enter(afterReasoning)})
	}
	if p.readsCalls() && !p.failed && (p.calls.unmarked == "" || !p.hasTexts) {
		rules = append(rules, rule{p.calls.trigger().language(), func(int) int {
			p.inCall, p.stage = true, afterReasoning
			return 0
		}})
	}
	if r != nil && r.header != "" {
		rules = append(rules, rule{r.header.language(), skip}, rule{r.answer.language(), skip}, rule{r.other.language(), skip})
	}
	return append(rules, rule{p.hidden, skip})
}

func (p *Parser) read(last bool) {
	text := string(p.unread)
	var written []byte
	flush := func() {
		if p.stage == inReasoning {
			p.part.Reasoning += string(written)
		} else {
			p.part.Content += string(written)
		}
		written = written[:0]
	}
	for rules, waits := p.rules(), false; text != "" && !waits; {
		if p.inCall {
			length := p.readCalls(text)
			text, waits, p.inCall = text[length:], length == 0, length == 0
			continue
		}
		length, apply := 0, skip
		for _, r := range rules {
			found, more := r.marker.Longest(text)
			if length, apply, waits = found, r.apply, found <= 0 && more && !last; found > 0 || waits {
				break
			}
		}
		if length > 0 {
			flush()
			text = text[apply(length):]
			rules = p.rules()
		} else if !waits {
			c, width := utf8.DecodeRuneInString(text)
			hadTexts := p.hasTexts
			if written, text = p.write(written, c), text[width:]; p.hasTexts != hadTexts {
				rules = p.rules()
			}
		}
	}
	flush()
	p.unread = p.unread[len(p.unread)-len(text):]
}

// write leaves out the white space that a template puts around the reasoning and the calls.
func (p *Parser) write(written []byte, c rune) []byte {
	mayBeTrimmed := p.stage == inReasoning || p.readsCalls() || !p.hasTexts && p.reasoning != nil
	if unicode.IsSpace(c) && mayBeTrimmed {
		p.space += string(c)
		return written
	}
	switch lastLine := strings.LastIndexByte(p.space, '\n') + 1; {
	case p.stage == inReasoning && !p.hasReasoning:
		p.space, p.hasReasoning = "", true
	case p.stage == inReasoning && p.reopened:
		p.space, p.reopened = "\n", false
	case p.stage == inReasoning || p.hasTexts:
	case lastLine == 0 && (p.hasReasoning || p.count > 0):
		p.space = ""
	case p.reasoning != nil || p.count > 0:
		p.space = p.space[lastLine:] // an indented first line stays so
	}
	if p.stage != inReasoning {
		p.stage, p.hasTexts = afterReasoning, true
	}
	written, p.space = utf8.AppendRune(append(written, p.space...), c), ""
	return written
}

// readCalls returns the length of the calls that a text starts with, or 0 if they are not whole.
func (p *Parser) readCalls(text string) int {
	r := callReader{callFormat: p.calls, tools: p.Tools, scanner: scanner{rest: text}}
	calls := r.calls()
	for _, call := range calls {
		if p.count == 0 || !p.Single {
			call.ID = p.callID(call.Name, p.count)
			p.part.Calls, p.count = append(p.part.Calls, call), p.count+1
		}
	}
	if calls == nil {
		return 0
	}
	return len(text) - len(r.rest)
}
