package files

import (
	"regexp"
	"testing"
)

func TestProseIsLettersAndPunctuationOfAnyLanguage(t *testing.T) {
	const other, prose, word = 0, 1, 2
	for piece, want := range map[string]int{
		" the": word, " über": word, " слово": word, " हिंदी": word, "ing": prose, " I": prose, "世界": prose, "。": prose, `,"`: prose, "\n\n": prose, " —": prose,
		"": other, "  ": other, "7": other, " x_1": other, "();": other, "<|im_end|>": other, "\uFFFD": other, "\t": other,
	} {
		got := other
		for _, pattern := range []*regexp.Regexp{prosePattern, wordPattern} {
			if pattern.MatchString(piece) {
				got++
			}
		}
		if got != want {
			t.Errorf("%q is of kind %d, want %d", piece, got, want)
		}
	}
}
