package jinja

import (
	"math"
	"math/big"
	"strconv"
	"strings"
)

// maxBits is about the 4,300 digits that Python prints.
const maxBits = 14_000

// parseNumber takes a literal of Jinja or of JSON.
func parseNumber(text string) any {
	if value := parseWhole(text, 0); value != nil {
		return value
	}
	value, _ := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64) // past the range is infinite, as in Python
	return value
}

// parseWhole returns nil for what is no whole number.
func parseWhole(text string, base int) any {
	if len(text) > maxBits {
		return nil
	}
	value, ok := new(big.Int).SetString(text, base)
	if !ok {
		return nil
	}
	return narrow(value)
}

func narrow(value *big.Int) any {
	if value.IsInt64() {
		return int(value.Int64())
	} else if value.BitLen() > maxBits {
		failf("a number has more than %d bits", maxBits)
	}
	return value
}

func isNumber(value any) bool {
	return is[int](value) || is[bool](value) || is[float64](value) || is[*big.Int](value)
}

// number takes only a number, and makes 0 or 1 of a bool.
func number(value any) any {
	switch value {
	case false:
		return 0
	case true:
		return 1
	}
	if !isNumber(value) {
		return as[int](value, "a number")
	}
	return value
}

func whole(value any) int { return as[int](number(value), "a whole number") }

func wide(value any) *big.Int {
	if large, ok := value.(*big.Int); ok {
		return large
	}
	return big.NewInt(int64(whole(value)))
}

func float(value any) float64 {
	if f, ok := value.(float64); ok {
		return f
	}
	f, _ := wide(value).Float64()
	return f
}

func truncate(value float64) any {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		failf("%v is no whole number", value)
	}
	large, _ := big.NewFloat(value).Int(nil)
	return narrow(large)
}

func (r *run) calculateNumbers(operator string, a, b any) any {
	a, b = number(a), number(b)
	if !truth(b) && strings.Contains("//%", operator) || operator == "**" && !truth(a) && float(b) < 0 {
		failf("division by zero")
	}
	if is[float64](a) || is[float64](b) || operator == "**" && float(b) < 0 {
		return calculateFloats(operator, float(a), float(b))
	}
	x, y, z := wide(a), wide(b), new(big.Int)
	r.step(1 + (x.BitLen()+y.BitLen())/64)
	switch operator {
	case "+":
		z.Add(x, y)
	case "-":
		z.Sub(x, y)
	case "*":
		z.Mul(x, y)
	case "/":
		quotient, _ := new(big.Rat).SetFrac(x, y).Float64()
		return math.Copysign(quotient, float(a)/float(b))
	case "**":
		if float(b)*float64(x.BitLen()-1) > maxBits {
			failf("a number has more than %d bits", maxBits)
		}
		z.Exp(x, y, nil)
	default:
		// Python rounds the quotient down.
		_, rest := z.QuoRem(x, y, new(big.Int))
		if rest.Sign() != 0 && rest.Sign() != y.Sign() {
			z.Sub(z, big.NewInt(1))
			rest.Add(rest, y)
		}
		if operator == "%" {
			z = rest
		}
	}
	r.step(z.BitLen() / 64)
	r.reserve(z.BitLen()/8, 1)
	return narrow(z)
}

func calculateFloats(operator string, x, y float64) float64 {
	switch operator {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "/":
		return x / y
	case "**":
		power := math.Pow(x, y)
		if math.IsNaN(power) || math.IsInf(power, 0) {
			failf("%v ** %v is out of range", x, y)
		}
		return power
	}
	rest := math.Mod(x, y)
	quotient := (x - rest) / y
	if rest != 0 && rest < 0 != (y < 0) {
		rest, quotient = rest+y, quotient-1
	}
	if operator == "%" {
		return math.Copysign(rest, y)
	}
	if quotient-math.Floor(quotient) > 0.5 {
		quotient++
	}
	return math.Copysign(math.Floor(quotient), x/y)
}

// floatText is Python's repr.
func floatText(value float64) string {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		return "nan"
	case math.IsInf(value, 0):
		return strings.ToLower(strings.TrimPrefix(strconv.FormatFloat(value, 'g', -1, 64), "+"))
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(value, 'e', -1, 64)
	case value == math.Trunc(value):
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}

func filterInt(r *run, value any, a arguments) any {
	given := a.bind("default", 0, "base", 10)
	if text, ok := asText(defined(value)); ok {
		text, base := strings.ToLower(strings.TrimFunc(r.scan(text), isSpace)), whole(given[1])
		if base < 2 || base > 36 {
			failf("the base %d is not supported", base)
		}
		text = strings.TrimPrefix(text, map[int]string{2: "0b", 8: "0o", 16: "0x"}[base])
		if parsed := parseWhole(text, base); parsed != nil {
			return parsed
		}
		value = filterFloat(r, value, arguments{values: []any{nil}})
	}
	if f, ok := value.(float64); ok && !math.IsNaN(f) {
		return truncate(f)
	} else if ok || !isNumber(value) {
		return given[0]
	}
	return number(value)
}

func filterFloat(r *run, value any, a arguments) any {
	fallback := a.bind("default", 0.0)[0]
	if text, ok := asText(defined(value)); ok && !strings.ContainsAny(r.scan(text), "xX") {
		if parsed, err := strconv.ParseFloat(strings.TrimFunc(text, isSpace), 64); err == nil || math.IsInf(parsed, 0) {
			return parsed
		}
	} else if isNumber(value) {
		return float(value)
	}
	return fallback
}

func filterRound(_ *run, value any, a arguments) any {
	given := a.bind("precision", 0, "method", defaultText("common"))
	places, scale := whole(given[0]), math.Pow10(whole(given[0]))
	switch {
	case places < 0 || places > 20:
	case given[1] == "ceil":
		return float(truncate(math.Ceil(float(value)*scale))) / scale
	case given[1] == "floor":
		return float(truncate(math.Floor(float(value)*scale))) / scale
	case given[1] == "common" && is[float64](value):
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(float(value), 'f', places, 64), 64) // Go wrote it
		return rounded
	case given[1] == "common":
		return number(value)
	}
	failf("round takes 0 to 20 places, and the method common, ceil or floor")
	return nil
}
