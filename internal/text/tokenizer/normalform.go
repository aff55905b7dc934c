package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

type normalForm struct{ whole, decomposed norm.Form }

var normalForms = map[string]normalForm{
	"NFC":  {norm.NFC, norm.NFD},
	"NFD":  {norm.NFD, norm.NFD},
	"NFKC": {norm.NFKC, norm.NFKD},
	"NFKD": {norm.NFKD, norm.NFKD},
}

// apply normalizes text. The norm package breaks a run of more than 30 combining marks with a
// joiner, which tokenizers does not, so such text is done again a character at a time.
func (f normalForm) apply(text string) string {
	quick := f.whole.String(text)
	if strings.Count(quick, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return quick
	}
	var chars []rune
	for _, r := range text {
		chars = append(chars, []rune(f.decomposed.String(string(r)))...)
	}
	for run := chars; len(run) > 0; {
		size := slices.IndexFunc(run, func(r rune) bool { return combiningClass(r) == 0 })
		if size < 0 {
			size = len(run)
		}
		slices.SortStableFunc(run[:size], func(a, b rune) int { return cmp.Compare(combiningClass(a), combiningClass(b)) })
		run = run[max(size, 1):]
	}
	if f.whole != f.decomposed {
		chars = compose(chars)
	}
	return string(chars)
}

func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

// compose is Unicode's canonical composition, in place.
func compose(chars []rune) []rune {
	out, starter := chars[:0], -1
	for _, r := range chars {
		last := len(out) - 1
		if starter >= 0 && (starter == last || combiningClass(out[last]) < combiningClass(r)) {
			joined := norm.NFC.String(string([]rune{out[starter], r}))
			if composed, size := utf8.DecodeRuneInString(joined); size == len(joined) {
				out[starter] = composed
				continue
			}
		}
		if combiningClass(r) == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}
