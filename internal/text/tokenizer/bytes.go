package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// A byte-level vocabulary writes each byte as a visible character: a visible Latin-1 character as
// itself, and the other bytes, in order, from U+0100 on. charBytes is -1 outside that alphabet.
var byteChars, charBytes = func() (chars [256]rune, bytes [0x144]int16) {
	for i := range bytes {
		bytes[i] = -1
	}
	spare := rune(0x100)
	for b := range rune(256) {
		chars[b] = b
		if b <= ' ' || 0x7F <= b && b <= 0xA0 || b == 0xAD {
			chars[b] = spare
			spare++
		}
		bytes[chars[b]] = int16(b)
	}
	return chars, bytes
}()

func toByteChars(text string) string {
	var out strings.Builder
	out.Grow(len(text) + 1) // enough for an ASCII word and its space
	for i := range len(text) {
		out.WriteRune(byteChars[text[i]])
	}
	return out.String()
}

// fromByteChars undoes toByteChars. A token outside the alphabet, as added ones can be, is itself.
func fromByteChars(token string) string {
	var out strings.Builder
	out.Grow(len(token))
	for _, r := range token {
		if int(r) >= len(charBytes) || charBytes[r] < 0 {
			return token
		}
		out.WriteByte(byte(charBytes[r]))
	}
	return out.String()
}

// repairUTF8 puts one U+FFFD for each broken character, as Rust and Python do; Go would put one for
// each byte. Unless data is final, a last character that may yet be completed is returned as rest.
func repairUTF8(data string, final bool) (text, rest string) {
	if utf8.ValidString(data) {
		return data, ""
	}
	var out strings.Builder
	for data != "" {
		if !final && !utf8.FullRuneInString(data) {
			break
		}
		r, size := utf8.DecodeRuneInString(data)
		for r == utf8.RuneError && size < len(data) && !utf8.FullRuneInString(data[:size+1]) {
			size++
		}
		out.WriteRune(r)
		data = data[size:]
	}
	return out.String(), data
}
