package grammar

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An Encoding says how characters become bytes.
type Encoding struct {
	// Quote, if set, is escaped as in JSON, as are the backslash and the control characters.
	Quote rune
	// Exact allows only one spelling of each character.
	Exact bool
	// Markers lets special tokens spell the characters too.
	Markers bool
}

// special comes before the text of a special token. It is in no UTF-8.
const special = 0xff

// A class is ascending runs of characters.
type class [][2]rune

func (c class) covers(low, high rune) bool {
	return slices.ContainsFunc(c, func(run [2]rune) bool { return run[0] <= low && high <= run[1] })
}

// spell returns one character of a class.
func (e Encoding) spell(characters class) *Expression {
	var ascii byteSet
	var choices, escapes []*Expression
	for _, run := range characters {
		for c := run[0]; c <= min(run[1], unicode.MaxASCII); c++ {
			if e.Quote == 0 || c >= ' ' && c != e.Quote && c != '\\' {
				ascii.add(byte(c), byte(c))
			}
			if escapes = append(escapes, e.escapes(c)...); e.Markers && (c == '<' || c == '[') {
				choices = append(choices, Literal(string([]byte{special, byte(c)})))
			}
		}
		choices = appendUTF8(choices, max(run[0], utf8.RuneSelf), run[1])
	}
	if e.Quote != 0 && !e.Exact && characters.covers(utf8.RuneSelf, unicode.MaxRune) {
		escapes = append(escapes, wideEscape)
	}
	if ascii != (byteSet{}) {
		choices = append(choices, &Expression{bytes: &ascii})
	}
	return Choice(append(choices, Sequence(Literal(`\`), Choice(escapes...)))...)
}

// escapes returns what may follow a backslash to give an ASCII character.
func (e Encoding) escapes(c rune) (spellings []*Expression) {
	short := strings.IndexRune("\b\f\n\r\t", c)
	switch {
	case e.Quote == 0:
	case c == e.Quote || c == '\\' || c == '/' && !e.Exact:
		return []*Expression{singleBytes[c]}
	case short >= 0:
		return []*Expression{singleBytes["bfnrt"[short]]}
	case c < ' ':
		return []*Expression{controlEscapes[c]}
	}
	return nil
}

var controlEscapes = func() (all [' ']*Expression) {
	for c := range all {
		all[c] = Literal(fmt.Sprintf("u%04x", c))
	}
	return all
}()

// hexDigits takes the lowest and the highest value of each digit in turn.
func hexDigits(bounds ...int) *Expression {
	parts := []*Expression{singleBytes['u']}
	for pair := range slices.Chunk(bounds, 2) {
		var set byteSet
		for value := pair[0]; value <= pair[1]; value++ {
			small, capital := "0123456789abcdef"[value], "0123456789ABCDEF"[value]
			set.add(small, small).add(capital, capital)
		}
		parts = append(parts, &Expression{bytes: &set})
	}
	return Sequence(parts...)
}

// wideEscape follows a backslash to give any character past ASCII. Surrogates come only in pairs.
var wideEscape = Choice(
	hexDigits(0, 0, 0, 0, 8, 15, 0, 15), hexDigits(0, 0, 1, 15, 0, 15, 0, 15), hexDigits(1, 12, 0, 15, 0, 15, 0, 15),
	hexDigits(13, 13, 0, 7, 0, 15, 0, 15), hexDigits(14, 15, 0, 15, 0, 15, 0, 15),
	Sequence(hexDigits(13, 13, 8, 11, 0, 15, 0, 15), Literal(`\`), hexDigits(13, 13, 12, 15, 0, 15, 0, 15)),
)

// appendUTF8 cuts a run of characters until each byte of a part has a range of its own.
func appendUTF8(choices []*Expression, low, high rune) []*Expression {
	if low > high || low >= firstSurrogate && high <= lastSurrogate {
		return choices
	}
	cuts := []rune{0x7ff, firstSurrogate - 1, lastSurrogate, 0xffff}
	for tail := rune(0x3f); tail < 1<<18; tail = tail<<6 | 0x3f {
		if low&^tail != high&^tail && low&tail != 0 {
			cuts = append(cuts, low|tail)
		} else if low&^tail != high&^tail && high&tail != tail {
			cuts = append(cuts, high&^tail-1)
		}
	}
	for _, cut := range cuts {
		if low <= cut && cut < high {
			return appendUTF8(appendUTF8(choices, low, cut), cut+1, high)
		}
	}
	first, last := string(low), string(high)
	parts := make([]*Expression, len(first))
	for i := range parts {
		parts[i] = byteRange(first[i], last[i])
	}
	return append(choices, Sequence(parts...))
}
