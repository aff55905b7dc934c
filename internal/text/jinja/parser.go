package jinja

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

type parser struct {
	tokens []token
	line   int
	depth  int
	frame  *frame
}

// A frame is what the parser knows of the scopes that a body will have.
type frame struct {
	outer *frame
	// used has every name in the body itself, and inside those of the bodies within it too.
	used, inside map[string]bool
	// setFirst are the names that the body sets before it reads them, outside any "if".
	setFirst []string
	branches int
	inLoop   bool
}

func (p *parser) enter(inLoop bool) *frame {
	p.frame = &frame{outer: p.frame, used: map[string]bool{}, inside: map[string]bool{}, inLoop: inLoop}
	return p.frame
}

// leave wraps the body of the latest frame. Jinja makes a name that is set first a new variable for all of its
// frame, so that even an earlier loop does not see the caller's value.
func (p *parser) leave(body block) block {
	f := p.frame
	p.frame = f.outer
	return func(s *scope) signal {
		for _, name := range f.setFirst {
			known := false
			for outer := f.outer; outer != nil && !known; outer = outer.outer {
				known = outer.used[name]
				s.step(1)
			}
			if !known {
				s.set(name, undefined{name: name})
			}
		}
		return body(s)
	}
}

func (p *parser) noteRead(name string) {
	p.frame.used[name] = true
	for f := p.frame; f != nil && !f.inside[name]; f = f.outer {
		f.inside[name] = true
	}
}

func (p *parser) noteSet(name string) {
	if f := p.frame; !f.used[name] {
		if f.used[name] = true; f.branches == 0 {
			f.setFirst = append(f.setFirst, name)
		}
	}
}

// deeper counts a level of closures. The caller puts the depth back with restore.
func (p *parser) deeper() {
	if p.depth++; p.depth > maxNesting {
		failf("the template is nested more than %d deep", maxNesting)
	}
}

func (p *parser) restore(depth int) { p.depth = depth }

func (p *parser) next() token {
	t := p.tokens[0]
	if p.line = t.line; t.kind != endOfTemplate {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (t token) is(words ...string) bool { return t.kind == word && slices.Contains(words, t.text) }

func (t token) isName() bool {
	first, _ := utf8.DecodeRuneInString(t.text)
	return t.kind == word && (first == '_' || unicode.IsLetter(first))
}

func (p *parser) at(words ...string) bool { return p.tokens[0].is(words...) }

// then reports whether the token after the next is a word.
func (p *parser) then(text string) bool { return len(p.tokens) > 1 && p.tokens[1].is(text) }

func (p *parser) accept(text string) bool {
	found := p.at(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(text string) {
	if t := p.next(); !t.is(text) {
		failf("want %q, not %.40q", text, t.text)
	}
}

func (p *parser) name() string {
	t := p.next()
	if !t.isName() {
		failf("want a name, not %.40q", t.text)
	}
	return t.text
}

// separated parses items and commas up to a closing bracket.
func (p *parser) separated(closing string, item func()) {
	for !p.accept(closing) {
		if item(); !p.at(closing) {
			p.expect(",")
		}
	}
}
