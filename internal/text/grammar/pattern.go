package grammar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

const maxPatternBytes = 4096

// Must has the strings that a pattern in cleave's own source matches whole. Here a dot matches line ends too.
func Must(pattern string) *Language {
	b := &Builder{}
	l, err := b.search(`^(?s:` + pattern + `)$`)
	if err != nil {
		panic(fmt.Sprintf("grammar: %s: %v", pattern, err))
	}
	return l
}

// Pattern has the strings in which JavaScript finds a regular expression. The only look-aheads that it takes come
// straight after an opening ^, where Zod and Pydantic put them.
func (b *Builder) Pattern(pattern string) (*Language, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("it has more than %d bytes", maxPatternBytes)
	} else if !b.Spend(4 * len(pattern)) {
		return nil, b.Err()
	}
	pieces, l := patternPiece.FindAllString(pattern, -1), Anything
	for len(pieces) > 1 && pieces[0] == "^" && (pieces[1] == "(?=" || pieces[1] == "(?!") && endOf(pieces, "|") < 0 {
		end := 2 + endOf(pieces[2:], ")")
		if end < 2 {
			break
		}
		ahead, err := b.search("^(?:" + translate(pieces[2:end]) + ")")
		if err != nil {
			return nil, err
		} else if pieces[1] == "(?=" {
			l = b.Both(l, ahead)
		} else {
			l = b.Without(l, ahead)
		}
		pieces = slices.Delete(pieces, 1, end+1)
	}
	rest, err := b.search(translate(pieces))
	if err != nil {
		return nil, err
	}
	return b.Both(l, rest), b.Err()
}

const escapePiece = `\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|\\u[[:xdigit:]]{4}|\\u\{[[:xdigit:]]+\}|\\.`

var (
	patternPiece = regexp.MustCompile(`(?s)\[\^?(\\.|[^\]\\])*\]|` + escapePiece + `|\(\?[=!]|.`)
	classPiece   = regexp.MustCompile(`(?s)` + escapePiece + `|.`)
)

// endOf finds a piece outside all brackets.
func endOf(pieces []string, wanted string) int {
	depth := 0
	for i, piece := range pieces {
		if piece == wanted && depth == 0 {
			return i
		} else if piece[0] == '(' {
			depth++
		} else if piece == ")" {
			depth--
		}
	}
	return -1
}

// JavaScript's white space is wider than Go's.
const (
	spaces    = `\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`
	nonSpaces = `\x00-\x08\x0e-\x1f!-\x{9f}\x{a1}-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}\x{2030}-\x{205e}` +
		`\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

var (
	inClass      = map[string]string{`\s`: spaces, `\S`: nonSpaces, `\b`: `\x08`, `[`: `\[`}
	outsideClass = map[string]string{
		`\s`: "[" + spaces + "]", `\S`: "[" + nonSpaces + "]", ".": `[^\n\r\x{2028}\x{2029}]`, "[^]": `(?s:.)`, "[]": `[^\s\S]`,
	}
)

// translate gives Go's syntax.
func translate(pieces []string) string {
	var text strings.Builder
	for _, piece := range pieces {
		if _, known := outsideClass[piece]; known || piece[0] != '[' {
			text.WriteString(translatePiece(piece, outsideClass))
			continue
		}
		text.WriteByte('[')
		for _, inner := range classPiece.FindAllString(piece[1:], -1) {
			text.WriteString(translatePiece(inner, inClass))
		}
	}
	return text.String()
}

func translatePiece(piece string, special map[string]string) string {
	var first, second rune
	if other, ok := special[piece]; ok {
		return other
	} else if count, _ := fmt.Sscanf(piece, `\u%4x\u%4x`, &first, &second); count == 2 {
		return fmt.Sprintf(`\x{%x}`, 0x10000+(first&0x3ff)<<10+second&0x3ff)
	} else if digits, ok := strings.CutPrefix(piece, `\u`); ok {
		return `\x{` + strings.Trim(digits, "{}") + "}"
	}
	return piece
}

// search has the strings in which Go finds a regular expression.
func (b *Builder) search(pattern string) (*Language, error) {
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if fault, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf("%s at %.40q", fault.Code, fault.Expr)
	}
	const workPerInstruction = 16
	if !b.Spend(workPerInstruction * instructions(tree)) {
		return nil, b.Err()
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return nil, err
	}
	for _, inst := range program.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			return nil, errors.New("the boundaries of words and lines are not supported")
		}
	}
	s := &searcher{Builder: b, program: program, visited: make([]int, len(program.Inst))}
	l := Explore(b, threads{atStart: true}, s.describe)
	return l, b.Err()
}

// instructions is about how many a pattern compiles to.
func instructions(tree *syntax.Regexp) int {
	count := 1
	if tree.Op == syntax.OpLiteral {
		count = len(tree.Rune)
	}
	for _, part := range tree.Sub {
		count += instructions(part)
	}
	return count * max(tree.Min, tree.Max, 1)
}

// threads are the instructions at which a search stands, four bytes each.
type threads struct {
	atStart, matched bool
	counters         string
}

type searcher struct {
	*Builder
	program *syntax.Prog
	visited []int
	visit   int
}

// follow goes on without reading a character, and returns the instructions that want one.
func (s *searcher) follow(t threads, place syntax.EmptyOp) (waiting []*syntax.Inst, matched bool) {
	if s.visit++; t.atStart {
		place |= syntax.EmptyBeginText
	}
	todo := []uint32{uint32(s.program.Start)}
	for counter := range slices.Chunk([]byte(t.counters), 4) {
		todo = append(todo, binary.LittleEndian.Uint32(counter))
	}
	for len(todo) > 0 && s.Spend(1) {
		counter := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; s.visited[counter] == s.visit {
			continue
		}
		s.visited[counter] = s.visit
		switch inst := &s.program.Inst[counter]; inst.Op {
		case syntax.InstMatch:
			return nil, true
		case syntax.InstFail:
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			todo = append(todo, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^place == 0 {
				todo = append(todo, inst.Out)
			}
		default:
			waiting = append(waiting, inst)
		}
	}
	return waiting, t.matched
}

func (s *searcher) describe(t threads, add func(rune, rune, threads)) bool {
	waiting, matched := s.follow(t, 0)
	if matched {
		add(0, unicode.MaxRune, threads{matched: true})
		return true
	}
	starts := []rune{0, unicode.MaxRune + 1}
	for _, inst := range waiting {
		if !s.Spend(len(inst.Rune)) {
			return false
		}
		for i, c := range inst.Rune {
			starts = append(starts, c+rune(i%2))
		}
		if len(inst.Rune) == 1 { // perhaps in any case
			for c, first := inst.Rune[0], true; first || c != inst.Rune[0]; c, first = unicode.SimpleFold(c), false {
				starts = append(starts, c, c+1)
			}
		}
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)
	for i := 0; i+1 < len(starts) && s.Spend(len(waiting)/2); i++ {
		var next []uint32
		for _, inst := range waiting {
			if inst.MatchRune(starts[i]) {
				next = append(next, inst.Out)
			}
		}
		slices.Sort(next)
		var counters []byte
		for _, counter := range slices.Compact(next) {
			counters = binary.LittleEndian.AppendUint32(counters, counter)
		}
		add(starts[i], starts[i+1]-1, threads{counters: string(counters)})
	}
	_, matched = s.follow(t, syntax.EmptyEndText)
	return matched
}
