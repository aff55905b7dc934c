package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

type tokenKind int

const (
	endOfTemplate tokenKind = iota
	plainText
	// A word is a name, an operator or the bracket of a tag.
	word
	stringLiteral
	numberLiteral
)

type token struct {
	kind tokenKind
	text string
	line int
}

// isSpace is Python's, which takes more than Go's.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

var (
	newlines     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	tagStart     = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart     = regexp.MustCompile(`^\s*raw\s*(-?)%\}`)
	rawEnd       = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?)%\}`)
	commentEnd   = regexp.MustCompile(`([-+]?)#\}`)
	tagEnds      = map[byte]*regexp.Regexp{'%': regexp.MustCompile(`^([-+]?)%\}`), '{': regexp.MustCompile(`^(-?)\}\}`)}
	floatPattern = regexp.MustCompile(`^\d+(_\d+)*((\.\d+(_\d+)*)?[eE][-+]?\d+(_\d+)*|\.\d+(_\d+)*)`)
	wholePattern = regexp.MustCompile(`^(?i:0b(_?[01])+|0o(_?[0-7])+|0x(_?[\da-f])+|[1-9](_?\d)*|0(_?0)*)`)
	wordPattern  = regexp.MustCompile(`^([\pL_][\pL\pN_]*|\*\*|//|[=!<>]=|[-+*/%~\[\](){}<>=.:|,])`)
	quotePattern = regexp.MustCompile(`(?s)^('([^'\\]|\\.)*'|"([^"\\]|\\.)*")`)
	escapes      = regexp.MustCompile(`(?s)\\([0-7]{1,3}|x.{0,2}|u.{0,4}|U.{0,8}|.)`)
)

type lexer struct {
	rest   string
	line   *int
	tokens []token
	// atLineStart says whether rest begins a line.
	atLineStart bool
}

// lex drops the white space around tags as Jinja's trim_blocks and lstrip_blocks do.
func lex(source string, line *int) []token {
	l := &lexer{rest: strings.TrimSuffix(newlines.Replace(source), "\n"), line: line, atLineStart: true}
	for *line = 1; ; {
		at := tagStart.FindStringIndex(l.rest)
		if at == nil {
			l.text(len(l.rest), "+")
			return append(l.tokens, token{kind: endOfTemplate, text: "the end", line: *line})
		}
		kind, sign := l.rest[at[0]+1], l.rest[at[0]+2:at[1]]
		if kind == '{' && sign == "" {
			sign = "+"
		}
		l.text(at[0], sign)
		l.skip(at[1] - at[0])
		if raw := rawStart.FindStringSubmatch(l.rest); kind == '%' && raw != nil {
			l.raw(raw)
		} else if kind == '#' {
			end := l.find(commentEnd, "comment")
			l.closeTag(end[1], l.rest[end[2]:end[3]], true)
		} else {
			l.tag(kind)
		}
	}
}

func (l *lexer) skip(count int) {
	if count > 0 {
		*l.line += strings.Count(l.rest[:count], "\n")
		l.atLineStart, l.rest = l.rest[count-1] == '\n', l.rest[count:]
	}
}

func (l *lexer) add(kind tokenKind, text string) {
	l.tokens = append(l.tokens, token{kind, text, *l.line})
}

func (l *lexer) find(end *regexp.Regexp, what string) []int {
	at := end.FindStringSubmatchIndex(l.rest)
	if at == nil {
		failf("the %s is not closed", what)
	}
	return at
}

// text takes what comes before a tag with a sign.
func (l *lexer) text(length int, sign string) {
	text := l.rest[:length]
	lastLine := strings.LastIndexByte(text, '\n') + 1
	if sign == "-" {
		text = strings.TrimRightFunc(text, isSpace)
	} else if sign == "" && (lastLine > 0 || l.atLineStart) && strings.TrimFunc(text[lastLine:], isSpace) == "" {
		text = text[:lastLine]
	}
	if text != "" {
		l.add(plainText, text)
	}
	l.skip(length)
}

func (l *lexer) skipSpace() { l.skip(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isSpace))) }

func (l *lexer) closeTag(length int, sign string, takesNewline bool) {
	if l.skip(length); sign == "-" {
		l.skipSpace()
	} else if sign == "" && takesNewline && strings.HasPrefix(l.rest, "\n") {
		l.skip(1)
	}
}

func (l *lexer) raw(start []string) {
	l.closeTag(len(start[0]), start[1], false)
	end := l.find(rawEnd, "raw block")
	closingSign := l.rest[end[4]:end[5]]
	l.text(end[0], l.rest[end[2]:end[3]])
	l.closeTag(end[1]-end[0], closingSign, true)
}

func (l *lexer) tag(kind byte) {
	l.add(word, "{"+string(kind))
	for brackets := 0; ; {
		l.skipSpace()
		if end := tagEnds[kind].FindStringSubmatch(l.rest); end != nil && brackets == 0 {
			l.add(word, end[0][len(end[1]):])
			l.closeTag(len(end[0]), end[1], kind == '%')
			return
		}
		text := l.token()
		if strings.Contains("([{", text) {
			brackets++
		} else if strings.Contains(")]}", text) {
			brackets--
		}
	}
}

func (l *lexer) token() (text string) {
	afterDot := l.tokens[len(l.tokens)-1].text == "." && l.tokens[len(l.tokens)-1].kind == word
	if text = floatPattern.FindString(l.rest); text != "" && !afterDot {
		l.add(numberLiteral, text)
	} else if text = wholePattern.FindString(l.rest); text != "" {
		l.add(numberLiteral, text)
	} else if text = wordPattern.FindString(l.rest); text != "" {
		l.add(word, text)
	} else if text = quotePattern.FindString(l.rest); text != "" {
		l.add(stringLiteral, escapes.ReplaceAllStringFunc(text[1:len(text)-1], unescape))
	} else if l.rest == "" || l.rest[0] == '"' || l.rest[0] == '\'' {
		failf("the tag is not closed")
	} else {
		failf("unexpected %.1q", l.rest)
	}
	l.skip(len(text))
	return text
}

func unescape(escape string) string {
	switch c := escape[1]; {
	case c == '\n':
		return ""
	case c == '\'' || c == '"':
		return string(c)
	case c >= '0' && c <= '7':
		code, _ := strconv.ParseInt(escape[1:], 8, 32) // these are its digits
		return string(rune(code))
	case !strings.Contains(`abfnrtvxuUN\`, string(c)) && c < 0x80:
		return escape
	}
	r, _, tail, err := strconv.UnquoteChar(escape, 0)
	if err != nil || tail != "" {
		failf("the escape %q is not supported", escape)
	}
	return string(r)
}
