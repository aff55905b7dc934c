package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/cleave/cleave/internal/text/grammar"
)

type decimal struct {
	*big.Rat
	spelling string
}

// A bound says that a number is at least a value, or at most if side is -1.
type bound struct {
	decimal
	side      int
	exclusive bool
}

// allows takes the sign of a number minus the bound.
func (b bound) allows(order int) bool { return order*b.side > 0 || order == 0 && !b.exclusive }

type numberRules struct {
	bounds    []bound
	multiples []decimal
	// listed is nil for any number.
	listed []decimal
}

var moderateNumber = lazily(`[-\d.]{1,400}([eE][-+]?0*[0-3]?\d?\d)?`)

func (c *compilation) number(text json.Number, place, keyword string) decimal {
	if !moderateNumber().Has(string(text)) {
		c.fail(place, keyword, "the number %.40s is out of range", text)
		text = "1"
	}
	c.Spend(16)
	value, _ := new(big.Rat).SetString(string(text)) // it is JSON
	return decimal{value, string(text)}
}

func (r reader) readNumbers() {
	for side, names := range [][2]string{{"maximum", "exclusiveMaximum"}, {"minimum", "exclusiveMinimum"}} {
		flag, isFlag := r.object.Get(names[1]).(bool) // as draft 4 has it
		for i, name := range names {
			if i == 1 && isFlag {
				break
			} else if text, ok := keyword[json.Number](r, name, "a number"); ok {
				r.numbers.bounds = append(r.numbers.bounds, bound{r.number(text, r.place, name), 2*side - 1, flag || i == 1})
			}
		}
	}
	if text, ok := keyword[json.Number](r, "multipleOf", "a number"); ok {
		if unit := r.number(text, r.place, "multipleOf"); unit.Sign() > 0 {
			r.numbers.multiples = []decimal{unit}
		} else {
			r.refuse("multipleOf", "want a number above 0")
		}
	}
}

func (c *compilation) mergeNumbers(nodes []*node) (all numberRules) {
	for _, n := range nodes {
		all.bounds, all.multiples = append(all.bounds, n.numbers.bounds...), append(all.multiples, n.numbers.multiples...)
		if listed := n.numbers.listed; all.listed == nil {
			all.listed = slices.Clone(listed)
		} else if listed != nil && c.going(len(listed)*len(all.listed)) {
			all.listed = slices.DeleteFunc(all.listed, func(a decimal) bool {
				return !slices.ContainsFunc(listed, func(b decimal) bool { return a.Cmp(b.Rat) == 0 })
			})
		}
	}
	return all
}

// spellings returns those of the listed numbers that keep the other rules.
func (c *compilation) spellings(rules numberRules, types typeSet) (spellings []string) {
	for _, value := range rules.listed {
		ok := c.going(4*(1+len(rules.bounds)+len(rules.multiples))) && types&map[bool]typeSet{true: integerType, false: fractionType}[value.IsInt()] != 0
		for _, b := range rules.bounds {
			ok = ok && b.allows(value.Cmp(b.Rat))
		}
		for _, unit := range rules.multiples {
			ok = ok && new(big.Rat).Quo(value.Rat, unit.Rat).IsInt()
		}
		if ok && value.IsInt() {
			spellings = append(spellings, value.Num().String())
		}
		if ok && types&fractionType != 0 {
			spellings = append(spellings, value.spelling)
		}
	}
	return spellings
}

// mostDigits, on each side of the point, keeps a model from writing a number without end.
const mostDigits = 20

var anyNumber = lazily(fmt.Sprintf(`-?(0|[1-9]\d{0,%d})(\.\d{1,%d})?([eE][-+]?\d\d?)?`, mostDigits-1, mostDigits))

// numberLanguage has exponents only where there is nothing to check.
func (c *compilation) numberLanguage(rules numberRules, types typeSet) *grammar.Language {
	if rules.listed != nil {
		return c.Words(c.spellings(rules, types)...)
	} else if types == numberType && rules.bounds == nil && rules.multiples == nil {
		return anyNumber()
	}
	key, digits := fmt.Sprint(types), mostDigits
	for _, b := range rules.bounds {
		if key += fmt.Sprint(" ", b.side, b.exclusive, b.spelling); b.Sign() == b.side {
			digits = max(digits, len(b.FloatString(0))+1)
		}
	}
	for _, unit := range rules.multiples {
		key += " %" + unit.spelling
	}
	if c.knownNumbers[key] == nil && c.going(len(key)) {
		whole := fmt.Sprintf(`(0|-?[1-9]\d{0,%d})`, digits-1)
		l, _ := c.Pattern(map[typeSet]string{ // it fails only when the work runs out
			integerType:  "^" + whole + "$",
			fractionType: `^-?(0|[1-9]\d{0,6})\.\d{0,7}[1-9]$`, // so short that no float takes it for whole
			numberType:   fmt.Sprintf(`^(%s|(%[1]s|-0)\.\d{1,%d})$`, whole, mostDigits),
		}[types])
		if l == nil {
			return c.Words()
		}
		for _, b := range rules.bounds {
			l = c.Both(l, c.beyond(b.inclusive(types)))
		}
		for _, unit := range rules.multiples {
			l = c.Both(l, c.multiplesOf(unit))
		}
		c.knownNumbers[key] = l
	}
	return cmp.Or(c.knownNumbers[key], &grammar.Language{})
}

// inclusive moves an exclusive bound to the next float, since a client reads a fraction as one.
func (b bound) inclusive(types typeSet) bound {
	nearest, _ := b.Float64()
	if next := math.Nextafter(nearest, math.Inf(b.side)); b.exclusive && types != integerType && !math.IsInf(next, 0) {
		b.Rat, _ = new(big.Rat).SetString(strconv.FormatFloat(next, 'g', -1, 64))
		b.exclusive = false
	}
	return b
}

// digitsOf returns those of a value's size, before and after the point.
func digitsOf(value *big.Rat) (whole, fraction string) {
	places, _ := value.FloatPrec()
	whole, fraction, _ = strings.Cut(new(big.Rat).Abs(value).FloatString(places), ".")
	return whole, fraction
}

// beyond has, of all plain decimals, those that a bound allows.
func (c *compilation) beyond(b bound) *grammar.Language {
	whole, fraction := digitsOf(b.Rat)
	// order compares the sizes by the digits so far, of which count are on this side of the point.
	type state struct {
		negative, nonzero, pointed bool
		count, order               int
	}
	atPoint := func(s state) state {
		return state{s.negative, s.nonzero, true, 0, cmp.Or(cmp.Compare(s.count, len(whole)), s.order)}
	}
	return grammar.Explore(&c.Builder, state{}, func(s state, add func(rune, rune, state)) bool {
		if s == (state{}) {
			add('-', '-', state{negative: true})
		}
		digits, end := fraction, s
		if !s.pointed {
			digits, end = whole, atPoint(s)
			add('.', '.', end)
		}
		for digit := '0'; digit <= '9'; digit++ {
			next, other := s, '0'
			if s.count < len(digits) {
				other = rune(digits[s.count])
			}
			next.nonzero, next.order, next.count = s.nonzero || digit != '0', cmp.Or(s.order, cmp.Compare(digit, other)), min(s.count+1, len(digits)+1)
			add(digit, digit, next)
		}
		if end.order == 0 && end.count < len(fraction) {
			end.order = -1
		}
		sign := map[[2]bool]int{{true, false}: 1, {true, true}: -1}[[2]bool{s.nonzero, s.negative}]
		return b.allows(cmp.Or(cmp.Compare(sign, b.Sign()), sign*end.order))
	})
}

// multiplesOf has, of all plain decimals, the multiples of a unit.
func (c *compilation) multiplesOf(unit decimal) *grammar.Language {
	whole, fraction := digitsOf(unit.Rat)
	modulus, err := strconv.ParseInt(whole+fraction, 10, 32)
	if err != nil {
		c.fail("#", "multipleOf", "%.40s has too many digits", unit.spelling)
		return grammar.Anything
	}
	// places is -1 before the point.
	type state struct{ rest, places int64 }
	return grammar.Explore(&c.Builder, state{0, -1}, func(s state, add func(rune, rune, state)) bool {
		if s.places < 0 {
			add('-', '-', s)
			add('.', '.', state{s.rest, 0})
		}
		if s.places == int64(len(fraction)) {
			add('0', '0', s)
			return s.rest == 0
		}
		for digit := range int64(10) {
			add('0'+rune(digit), '0'+rune(digit), state{(10*s.rest + digit) % modulus, s.places + min(s.places+1, 1)})
		}
		for range len(fraction) - int(max(s.places, 0)) {
			s.rest = 10 * s.rest % modulus
		}
		return s.rest == 0
	})
}
