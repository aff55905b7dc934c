package turn

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/cleave/cleave/internal/text/ordered"
)

// A scanner reads values from the start of a text.
type scanner struct{ rest string }

func (s *scanner) match(p pattern) bool {
	length, _ := p.language().Longest(s.rest)
	s.rest = s.rest[max(length, 0):]
	return length >= 0
}

func (s *scanner) accept(text string) (ok bool) {
	s.rest, ok = strings.CutPrefix(s.rest, text)
	return ok
}

// until takes all up to the first closing text that a pattern follows, and that text too.
func (s *scanner) until(closing string, following pattern) (string, bool) {
	for from := 0; ; {
		at := strings.Index(s.rest[from:], closing)
		if at < 0 {
			return "", false
		}
		from += at + len(closing)
		if length, _ := following.language().Longest(s.rest[from:]); length >= 0 {
			text := s.rest[:from-len(closing)]
			s.rest = s.rest[from:]
			return text, true
		}
	}
}

func (s *scanner) word() string {
	rest := strings.TrimLeftFunc(s.rest, func(c rune) bool { return unicode.In(c, unicode.L, unicode.N) || strings.ContainsRune("-+.", c) })
	word := s.rest[:len(s.rest)-len(rest)]
	s.rest = rest
	return word
}

// json returns nil for what is none.
func (s *scanner) json() any {
	var text json.RawMessage
	decoder := json.NewDecoder(strings.NewReader(s.rest))
	if decoder.Decode(&text) != nil {
		return nil
	}
	s.rest = s.rest[decoder.InputOffset():]
	value, _ := ordered.Parse(text)
	return value
}

var words = map[string]any{"true": true, "True": true, "false": false, "False": false, "null": nil, "None": nil}

// literal reads a value as JSON, Python or Gemma writes it.
func (s *scanner) literal(depth int) (any, bool) {
	s.rest = strings.TrimLeftFunc(s.rest, unicode.IsSpace)
	switch {
	case depth == ordered.MaxDepth || s.rest == "":
		return nil, false
	case s.accept(gemmaQuote):
		return s.until(gemmaQuote, "")
	case s.rest[0] == '"' || s.rest[0] == '\'':
		return s.quoted()
	case s.accept("["):
		items := []any{}
		ok := s.separated(`\s*\]`, func() bool {
			item, ok := s.literal(depth + 1)
			items = append(items, item)
			return ok
		})
		return items, ok
	case s.accept("{"):
		if object := ordered.NewObject(); s.separated(`\s*\}`, func() bool { return s.member(object, depth+1) }) {
			return object, true
		}
		return nil, false
	}
	word := s.word()
	if value, ok := words[word]; ok {
		return value, true
	}
	return json.Number(word), json.Valid([]byte(word))
}

func (s *scanner) separated(closing pattern, item func() bool) bool {
	for more := true; !s.match(closing); more = s.match(`\s*,\s*`) {
		if !more || !item() {
			return false
		}
	}
	return true
}

func (s *scanner) member(object *ordered.Object, depth int) bool {
	s.match(`\s*`)
	var key string
	if at := strings.IndexAny(s.rest, `:,{}"'<`); at > 0 && s.rest[at] == ':' {
		key, s.rest = strings.TrimSpace(s.rest[:at]), s.rest[at:]
	} else {
		value, whole := s.literal(depth)
		var isText bool
		if key, isText = value.(string); !whole || !isText {
			return false
		}
	}
	if !s.match(`\s*:`) {
		return false
	}
	value, ok := s.literal(depth)
	object.Set(key, value)
	return ok
}

var escapePattern = regexp.MustCompile(`(?s)(\\u[[:xdigit:]]{4})+|\\x[[:xdigit:]]{2}|\\U[[:xdigit:]]{8}|\\.`)

func (s *scanner) quoted() (string, bool) {
	for at := 1; at < len(s.rest); at++ {
		switch s.rest[at] {
		case '\\':
			at++
		case s.rest[0]:
			text := escapePattern.ReplaceAllStringFunc(s.rest[1:at], unescape)
			s.rest = s.rest[at+1:]
			return text, true
		}
	}
	return "", false
}

func unescape(escape string) string {
	if strings.Contains(`"'/`, escape[1:]) {
		return escape[1:]
	} else if escape[1] == 'u' && len(escape) > 2 {
		var units []uint16
		for _, digits := range strings.Split(escape, `\u`)[1:] {
			unit, _ := strconv.ParseUint(digits, 16, 16) // the pattern has checked them
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	} else if c, _, _, err := strconv.UnquoteChar(escape, 0); err == nil {
		return string(c)
	}
	return escape
}

// afterArgument is what follows a value in a list of Python calls.
const afterArgument = `~(,~` + pythonName + `~=|,?~\)~(\]~<|tool_call_end|>|,~` + pythonName + `\())`

const pythonName pattern = `[^\s'"(),=]+`

// argument reads a literal. LFM2's template writes a string without any escapes, so one that is no Python is
// taken as it stands.
func (s *scanner) argument() (any, bool) {
	start := s.rest
	value, ok := s.literal(0)
	if !strings.HasPrefix(start, "'") && !strings.HasPrefix(start, `"`) {
		return value, ok
	}
	if length, _ := afterArgument.language().Longest(s.rest); ok && length >= 0 && !strings.Contains(start[:len(start)-len(s.rest)], "\n") {
		return value, true
	}
	s.rest = start[1:]
	return s.until(start[:1], afterArgument)
}
