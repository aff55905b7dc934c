package chat

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// The names that rewrite brings into a template.
const (
	ownPrefix  = "cleave_"
	spacesName = ownPrefix + "spaces"
	textsName  = ownPrefix + "texts"
)

var (
	tagStart   = regexp.MustCompile(`\{[{%#][-+]?`)
	endRaw     = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	macroStart = regexp.MustCompile(`^macro\s`)
	// codePiece matches a string, which may hold anything, a filter's name or a strip of white space.
	codePiece = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\|\s*\w+|\.[lr]?strip\(\s*\)`)
	escape    = regexp.MustCompile(`\\(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[0-7]{3}|.)`)
	newlines  = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// A tag is {{ code }}, {% code %} or {# code #}.
type tag struct {
	// kind is the tag's second character. before and after are its '-' or '+' marks, or 0.
	kind, before, after byte
	code                string
	start, end          int
}

// rewrite settles what the library does otherwise than Jinja with trim_blocks and lstrip_blocks. It
// trims the text between the tags and moves it into a list, out of reach of the library's own
// trimming, and it renames the filters that we replace. Tags stay on their lines, for error messages.
func rewrite(source string) (string, []jinja.Value, error) {
	source = strings.TrimSuffix(newlines.Replace(source), "\n")
	var out strings.Builder
	var texts []jinja.Value
	for previous := (tag{}); previous.end < len(source); {
		next, err := nextTag(source, previous)
		if err != nil {
			return "", nil, err
		}
		lines := strings.Repeat("\n", strings.Count(source[previous.end:next.start], "\n"))
		if text := textBetween(source, previous, next); text != "" {
			fmt.Fprintf(&out, "{{ %s[%d] %s}}", textsName, len(texts), lines)
			texts, lines = append(texts, jinja.NewString(text)), ""
		}
		code := codePiece.ReplaceAllStringFunc(next.code, rewritePiece)
		switch word := strings.TrimSpace(code); {
		case next.kind == '{':
			fmt.Fprintf(&out, "{{ %s%s }}", lines, code)
		case next.kind == '%' && macroStart.MatchString(word):
			fmt.Fprintf(&out, "{%% %s%s %%}{{ %s() }}", lines, code, enterName)
		case next.kind == '%' && word == "endmacro":
			fmt.Fprintf(&out, "{{ %s() }}{%% %s%s %%}", leaveName, lines, code)
		case next.kind == '%' && word != "raw" && word != "endraw" && word != "generation" && word != "endgeneration":
			fmt.Fprintf(&out, "{%% %s%s %%}", lines, code)
		default:
			fmt.Fprintf(&out, "{# %s%s #}", lines, strings.Repeat("\n", strings.Count(code, "\n")))
		}
		previous = next
	}
	return out.String(), texts, nil
}

// rewritePiece names the characters to strip, puts into a string the characters whose escapes the
// library lacks, or renames a filter.
func rewritePiece(piece string) string {
	if piece[0] == '.' {
		return strings.TrimSuffix(piece, ")") + spacesName + ")"
	}
	if piece[0] != '|' {
		return escape.ReplaceAllStringFunc(piece, func(sequence string) string {
			char, _, _, err := strconv.UnquoteChar(sequence, 0)
			switch {
			case err != nil:
				return sequence
			case char == '\n':
				return `\n`
			case strings.ContainsRune(`\'"`, char):
				return `\` + string(char)
			}
			return string(char)
		})
	}
	if name := strings.TrimSpace(piece[1:]); ownFilters[name] != nil {
		return strings.TrimSuffix(piece, name) + ownPrefix + name
	}
	return piece
}

// nextTag returns an empty tag at the end of the source if there is no other.
func nextTag(source string, previous tag) (tag, error) {
	from := previous.end
	if previous.kind == '%' && strings.TrimSpace(previous.code) == "raw" {
		at := endRaw.FindStringIndex(source[from:])
		if at == nil {
			return tag{}, unclosed(source, previous)
		}
		from += at[0]
	}
	at := tagStart.FindStringIndex(source[from:])
	if at == nil {
		return tag{start: len(source), end: len(source)}, nil
	}
	t, codeStart := tag{start: from + at[0], kind: source[from+at[0]+1]}, from+at[1]
	if codeStart-t.start == 3 {
		t.before = source[codeStart-1]
	}
	length, deepest := measureCode(source[codeStart:], t.kind)
	if length < 0 {
		return t, unclosed(source, t)
	}
	if deepest > maxNesting {
		return t, fmt.Errorf("the tag on line %d nests brackets more than %d deep", t.line(source), maxNesting)
	}
	t.code, t.end = source[codeStart:codeStart+length], codeStart+length+2
	if strings.HasSuffix(t.code, "-") || strings.HasSuffix(t.code, "+") {
		t.code, t.after = t.code[:length-1], t.code[length-1]
	}
	return t, nil
}

func unclosed(source string, t tag) error {
	return fmt.Errorf("the tag on line %d is not closed", t.line(source))
}

func (t tag) line(source string) int { return 1 + strings.Count(source[:t.start], "\n") }

// measureCode finds the end of a tag, outside strings and braces, or returns -1, and how deep its
// brackets of any kind go.
func measureCode(rest string, kind byte) (length, deepest int) {
	if kind == '#' {
		return strings.Index(rest, "#}"), 0
	}
	closer := map[byte]string{'{': "}}", '%': "%}"}[kind]
	var quote byte
	for i, depth, brackets := 0, 0, 0; i < len(rest); i++ {
		switch c := rest[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case depth == 0 && strings.HasPrefix(rest[i:], closer):
			return i, deepest
		case c == '"' || c == '\'':
			quote = c
		case c == '{':
			depth++
		case c == '}':
			depth--
		case c == '(' || c == '[':
			brackets++
		case c == ')' || c == ']':
			brackets--
		}
		deepest = max(deepest, depth+brackets)
	}
	return -1, deepest
}

func textBetween(source string, previous, next tag) string {
	isBlock := func(t tag) bool { return t.kind == '%' || t.kind == '#' }
	from, to := previous.end, next.start
	if next.before == '-' {
		to = from + len(strings.TrimRight(source[from:to], spaces))
	} else if line := from + strings.LastIndexByte(source[from:to], '\n') + 1; isBlock(next) && next.before == 0 &&
		(line > from || from == 0) && strings.Trim(source[line:to], spaces) == "" {
		to = line
	}
	switch text := source[from:to]; {
	case previous.after == '-':
		return strings.TrimLeft(text, spaces)
	case isBlock(previous) && previous.after == 0 && strings.TrimSpace(previous.code) != "raw":
		return strings.TrimPrefix(text, "\n")
	default:
		return text
	}
}
