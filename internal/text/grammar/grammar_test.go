package grammar

import (
	"errors"
	"flag"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") }

var patterns = []string{``, `a`, `^a*$`, `^(ab|é)+$`, `b$|^"`, `^[^a]{2,3}$`, `(?i)^É`, `^(a|b)*a(a|b)$`, `^\pL*<$`, `^(aaa)*$`}

func drawLanguage(t *rapid.T, b *Builder) (*Language, func(string) bool) {
	source := rapid.SampledFrom(patterns).Draw(t, "pattern")
	l, err := b.Pattern(source)
	if err != nil {
		t.Fatal(err)
	}
	return l, regexp.MustCompile(source).MatchString
}

var texts = rapid.StringOfN(rapid.SampledFrom([]rune("aab\"é<😀")), 0, 5, -1)

func TestLanguagesAgreeWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := &Builder{}
		x, inX := drawLanguage(t, b)
		y, inY := drawLanguage(t, b)
		words := rapid.SliceOf(texts).Draw(t, "words")
		both, without, listed := b.Both(x, y), b.Without(x, y), b.Words(words...)
		for _, s := range append(rapid.SliceOfN(texts, 30, 30).Draw(t, "texts"), words...) {
			if x.Has(s) != inX(s) || both.Has(s) != (inX(s) && inY(s)) || without.Has(s) != (inX(s) && !inY(s)) || listed.Has(s) != slices.Contains(words, s) {
				t.Fatalf("wrong about %q", s)
			}
		}
	})
}

func TestPatternsAreJavaScripts(t *testing.T) {
	for pattern, c := range map[string]struct{ in, out string }{
		`^\S+$`:                          {"é", "a\u00a0"},
		`^[\s]$`:                         {"\u2003", "a"},
		`^.$`:                            {"é", "\r"},
		`^\u00e9\ud83d\ude00[\u{41}[]$`:  {"é😀[", "é😀B"},
		`^(?!\.)(?!.*\.\.)[a.]+$`:        {"a.a.", "a..a"},
		`^(?=.*\d)(?!^[-+.]*$)[-\d(a)]+`: {"a-1", "a-"},
	} {
		if l, err := new(Builder).Pattern(pattern); err != nil || !l.Has(c.in) || l.Has(c.out) {
			t.Errorf("%s is wrong: %v", pattern, err)
		}
	}
	for _, pattern := range []string{`a(?=b)`, `^(?!a)b|c`, `(a)\1`, `\bword`, `(`, `^(?!`} {
		if _, err := new(Builder).Pattern(pattern); err == nil {
			t.Errorf("%s is taken", pattern)
		}
	}
	if _, err := new(Builder).Pattern(`a[ab]{40}$`); !errors.Is(err, ErrTooComplex) {
		t.Errorf("a pattern of 2⁴⁰ states gives %v", err)
	}
}

var tokens = []string{"", "a", "a", "b", "ab", "aaa", "abab", "é", "\xc3", "\xa9", `"`, `a"`, `"a`, `\`, `\"`, "<", "<x>", "😀", strings.Repeat("a", 40)}

const endToken, specialToken = 0, 16

var vocabulary = NewVocabulary(len(tokens), func(id int) (string, bool) { return tokens[id], id == specialToken })

// The mask takes short cuts, and stepping through a token's bytes takes none.
func TestAMaskHasJustTheTokensThatFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := &Builder{}
		var choices []*Expression
		for range 2 {
			l, _ := drawLanguage(t, b)
			text := b.Text(l, rapid.IntRange(0, 4).Draw(t, "least"), rapid.SampledFrom([]int{2, 5, 35, Unbounded}).Draw(t, "most"))
			choices = append(choices, Sequence(text.Spell(Encoding{Quote: '"', Markers: rapid.Bool().Draw(t, "markers")}), Literal(`"a`)))
		}
		if Choice(choices...) == nil {
			t.Skip("there is no text")
		}
		m, said := NewMatcher(Choice(choices...), vocabulary, []int{endToken}), []int{}
		for range 12 {
			var fitting []int
			for id := 1; id < len(tokens); id++ {
				fits := m.after(append(said, id)) != dead
				if m.Mask(said).Has(id) != fits {
					t.Fatalf("after %v, the mask is wrong about %q", said, tokens[id])
				} else if fits {
					fitting = append(fitting, id)
				}
			}
			if fitting == nil {
				return
			}
			if said = append(said, rapid.SampledFrom(fitting).Draw(t, "token")); rapid.Bool().Draw(t, "reset") {
				m.reset()
			}
		}
	})
}

func TestALengthLeavesNoDeadEnd(t *testing.T) {
	b := &Builder{}
	if b.Text(Must("(aaa)*"), 4, 5) != nil {
		t.Error("4 or 5 is a multiple of 3")
	}
	m := NewMatcher(b.Text(Must("b(aaa)*|(aaa)*"), 5, 6).Spell(Encoding{}), vocabulary, []int{endToken})
	if mask := m.Mask(nil); mask.Has(3) || !mask.Has(1) || !mask.Has(2) || m.Mask([]int{5}).Has(endToken) || !m.Finished([]int{5, 5}) {
		t.Error("only six of a fit")
	}
}

func TestOnlyAMarkerTakesASpecialToken(t *testing.T) {
	for _, markers := range []bool{false, true} {
		if m := NewMatcher(Anything.Spell(Encoding{Markers: markers}), vocabulary, nil); m.Mask(nil).Has(specialToken) != markers {
			t.Errorf("it is wrong with Markers %v", markers)
		}
	}
}

func TestForcedTokensStopWhereALongerOneMayFit(t *testing.T) {
	for want, e := range map[string]*Expression{
		"abab é b": Literal("ababéb"),
		"é":        Sequence(Literal("éa"), Choice(Literal("b"), Literal("é"))),
		"é a":      Sequence(Literal("éa"), Choice(Literal("<"), Literal("é"))),
		"":         Optional(Literal("b")),
	} {
		var got []string
		for _, id := range NewMatcher(e, vocabulary, nil).Forced(nil, 9) {
			got = append(got, tokens[id])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
