package quant

import (
	"bytes"
	"fmt"
	"math"
)

// levels returns the number that each code stands for.
func (s scheme) levels() (levels [256]float32) {
	mantissaBits, bias := 3, 7
	if s.bits == 4 {
		mantissaBits, bias = 1, 1
	}
	for code := range 1 << s.bits {
		if levels[code] = float32(code); !s.minifloat {
			continue
		}
		sign, size := code>>(s.bits-1), code&(1<<(s.bits-1)-1)
		exponent, mantissa := size>>mantissaBits, size&(1<<mantissaBits-1)
		mantissa += min(exponent, 1) << mantissaBits
		levels[code] = float32(math.Ldexp(float64((1-2*sign)*mantissa), max(exponent, 1)-bias-mantissaBits))
	}
	return levels
}

// requireNumbers refuses the two codes of E4M3 that are NaN.
func (m *Matrix) requireNumbers(codes []byte) error {
	if m.minifloat && (bytes.IndexByte(codes, 0x7f) >= 0 || bytes.IndexByte(codes, 0xff) >= 0) {
		return fmt.Errorf("tensor %s.weight has a NaN or infinite weight", m.Name)
	}
	return nil
}
