package grammar

import "slices"

// An Expression is a set of byte strings, and nil is the empty set. One with lazy parts is for one Matcher at a time.
type Expression struct {
	// An expression is one byte of a set, or two in a row, or else any of its choices.
	bytes         *byteSet
	first, second *Expression
	choices       []*Expression
	// unfold gives the choices, once they are needed.
	unfold func() []*Expression
	// room, if positive, says that the expression takes any plain text of up to so many characters, and none longer.
	room int
}

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }

func (s *byteSet) add(low, high byte) *byteSet {
	for b := int(low); b <= int(high); b++ {
		s[b/64] |= 1 << (b % 64)
	}
	return s
}

func byteRange(low, high byte) *Expression { return &Expression{bytes: new(byteSet).add(low, high)} }

var singleBytes = func() (all [256]*Expression) {
	for b := range all {
		all[b] = byteRange(byte(b), byte(b))
	}
	return all
}()

// Nothing is the string of no bytes.
var Nothing = &Expression{}

// Literal is one string.
func Literal(text string) *Expression {
	parts := make([]*Expression, len(text))
	for i := range parts {
		parts[i] = singleBytes[text[i]]
	}
	return Sequence(parts...)
}

// Sequence is its parts in a row.
func Sequence(parts ...*Expression) *Expression {
	whole := Nothing
	for _, part := range slices.Backward(parts) {
		if part == nil {
			return nil
		} else if whole == Nothing {
			whole = part
		} else if part != Nothing {
			whole = &Expression{first: part, second: whole}
		}
	}
	return whole
}

func present(choices []*Expression) []*Expression {
	return slices.DeleteFunc(slices.Clone(choices), func(e *Expression) bool { return e == nil })
}

// Choice is any one of its parts.
func Choice(parts ...*Expression) *Expression {
	if parts = present(parts); len(parts) == 0 {
		return nil
	} else if len(parts) == 1 {
		return parts[0]
	}
	return &Expression{choices: parts}
}

// Optional is an expression or Nothing.
func Optional(e *Expression) *Expression { return Choice(e, Nothing) }

// Lazy is a Choice whose parts are made when a text gets there. They may refer back to it. Not all may be nil.
func Lazy(choices func() []*Expression) *Expression { return &Expression{unfold: choices} }

// Repeat is an expression any number of times, or not at all.
func Repeat(e *Expression) (all *Expression) {
	all = Lazy(func() []*Expression { return []*Expression{Sequence(e, all), Nothing} })
	return all
}

func (e *Expression) unfolded() []*Expression {
	if e.unfold != nil {
		e.choices, e.unfold = present(e.unfold()), nil
	}
	return e.choices
}
