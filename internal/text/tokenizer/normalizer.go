package tokenizer

import (
	"strings"
	"unicode"
)

type normalizer func(piece) (piece, error)

func normalize(normalizers []normalizer, p piece) (piece, error) {
	for _, step := range normalizers {
		var err error
		if p, err = step(p); err != nil {
			return p, err
		}
	}
	return p, nil
}

func compileNormalizer(c *component) (normalizer, error) {
	if form, ok := normalForms[c.Type]; ok {
		return rewrite(form.apply), nil
	}
	switch c.Type {
	case "Lowercase":
		return rewrite(func(text string) string {
			// U+0130 is the one letter whose lower case is two characters.
			return strings.ToLower(strings.ReplaceAll(text, "\u0130", "i\u0307"))
		}), nil
	case "Prepend":
		return rewrite(func(text string) string {
			if text == "" {
				return ""
			}
			return c.Prepend + text
		}), nil
	case "Strip":
		return func(p piece) (piece, error) {
			if c.StripLeft {
				p = p.slice(len(p.text)-len(strings.TrimLeftFunc(p.text, unicode.IsSpace)), len(p.text))
			}
			if c.StripRight {
				p.text = strings.TrimRightFunc(p.text, unicode.IsSpace)
			}
			return p, nil
		}, nil
	case "Replace":
		find, err := c.Pattern.compile()
		return func(p piece) (piece, error) { return replace(p, find, c.Content) }, err
	}
	return nil, unsupported("normalizer", c.Type)
}

func rewrite(change func(string) string) normalizer {
	return func(p piece) (piece, error) { return piece{change(p.text), p.first}, nil }
}

func replace(p piece, find finder, content string) (piece, error) {
	found, err := find(p.text)
	if len(found) == 0 || p.text == "" {
		return p, err
	}
	var out strings.Builder
	done := 0
	for _, at := range found {
		out.WriteString(p.text[done:at.from])
		out.WriteString(content)
		done = at.to
	}
	out.WriteString(p.text[done:])
	startRemoved := found[0].from == 0 && found[0].to > 0 && content == ""
	return piece{out.String(), p.first && !startRemoved}, nil
}
