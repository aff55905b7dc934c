package schema

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cleave/cleave/internal/testkit/testgrammar"
	"github.com/cleave/cleave/internal/text/grammar"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func spell(document string) (*grammar.Expression, error) {
	value, err := Parse([]byte(document))
	if err != nil {
		return nil, err
	}
	compiled, err := new(Compiler).Compile(value)
	if err != nil {
		return nil, err
	}
	return compiled.Spell(), nil
}

// The validator decides which of a schema's instances are valid.
var instances = map[string][]string{
	`true`: {`null`, `-1.5e3`, `"\u00e9\ud83d\ude00\/"`, "{\n  \"a\": [\n    {}\n  ]\n}", `01`, `[1,]`, `"\x"`, "\"\n\""},
	`{"type": "object", "properties": {"a": {"type": "integer"}, "b\"é": {"type": ["null", "boolean"]}}, "required": ["b\"é"]}`: {
		`{"a": 1, "b\"é": null}`, `{"b\"é":true,"c":1}`, `{"a": 1}`, `{"b\"é": null, "a": ""}`, `{"b\"é": null, "b\"\u00e9": 3}`,
	},
	`{"$ref": "#/$defs/t", "$defs": {"t": {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/t"}, {"type": "null"}]}}, "required": ["next"], "additionalProperties": false}}}`: {
		`{"next": {"next": null}}`, `{"next": {}}`, `{"next": null, "x": 1}`,
	},
	`{"type": "array", "items": {"$ref": "#it"}, "$defs": {"a": {"$anchor": "it", "type": "null"}}}`:            {`[null]`, `[1]`},
	`{"enum": ["a", "ab", 1.0, 2.5, null, [1, {"x": true}]], "minLength": 2, "maximum": 2}`:                     {`"a"`, `"ab"`, `1`, `2.5`, `[1, {"x": true}]`, `[1]`, `true`},
	`{"type": "string", "minLength": 2, "maxLength": 3}`:                                                        {`"é"`, `"😀\n"`, `"\ud83d\ude00"`, `"abc"`, `"abcd"`},
	`{"type": "string", "pattern": "^[A-Z]\\d+(-x)?$", "maxLength": 4}`:                                         {`"A1-x"`, `"A12-x"`, `"a1"`},
	`{"type": "array", "prefixItems": [{"const": 1}], "items": {"type": "null"}, "minItems": 2, "maxItems": 3}`: {`[1]`, `[1, null]`, `[1,null,null,null]`, `[2, null]`},
	`{"type": "object", "patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 5}}, "additionalProperties": false, "minProperties": 1, "maxProperties": 2}`: {
		`{}`, `{"ab": 5}`, `{"ab": 4}`, `{"b": "x"}`, `{"c": 1}`, `{"a": 1, "aa": 1, "aaa": 1}`,
	},
	`{"type": "object", "propertyNames": {"enum": ["a", "b"]}, "dependentRequired": {"a": ["b"]}}`: {`{"a": 1}`, `{"a": 1, "b": 2}`, `{"b": 1}`, `{"c": 1}`},
	`{"allOf": [{"properties": {"a": {"minimum": 1}}}, {"properties": {"b": true}, "additionalProperties": {"type": "integer"}}], "type": "object"}`: {
		`{"a": 1, "b": ""}`, `{"a": 1.5}`, `{"a": 0}`,
	},
	`{"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 2}, {"type": "string", "maxLength": 1}, {"const": "a"}]}`: {`1`, `2`, `2.5`, `1.5`, `"a"`, `"b"`},
	`{"type": "object", "oneOf": [{"properties": {"k": {"const": "a"}}, "required": ["k"], "additionalProperties": false}, {"properties": {"k": {"const": "b"}}, "required": ["k"]}]}`: {
		`{"k": "a"}`, `{"k": "b", "x": 1}`, `{"k": "a", "x": 1}`,
	},
	`{"type": "object", "properties": {"a": {"type": "boolean"}, "b": true}, "if": {"properties": {"a": {"const": true}}}, "then": {"required": ["b"]}, "else": {"not": {"required": ["b"]}}}`: {
		`{"a": true, "b": 1}`, `{"a": true}`, `{"a": false}`, `{"a": false, "b": 1}`, `{}`,
	},
	`{"$schema": "http://json-schema.org/draft-04/schema#", "type": "array", "items": [{"type": "integer", "minimum": 1, "exclusiveMinimum": true}], "additionalItems": false}`: {`[1]`, `[2]`, `[2, 2]`},
	`{"type": "string", "format": "date-time"}`: {`"2024-02-29T23:59:59.5+01:00"`, `"2100-02-29T00:00:00Z"`, `"2024-04-31T00:00:00Z"`},
	`{"type": "string", "format": "ipv6"}`:      {`"::1"`, `"1:2::7:8"`, `"1:2:3:4::5:6:7:8"`},
}

func TestAGrammarHasOnlyValidTexts(t *testing.T) {
	check := func(document string, texts []string) {
		e, err := spell(document)
		if err != nil {
			t.Fatalf("%s: %v", document, err)
		}
		validate := testgrammar.Validator(t, document)
		for _, text := range append(testgrammar.Draw(t, e, 60), texts...) {
			if err := validate(text); e.Has(text) != (err == nil) {
				t.Errorf("%s is wrong about %s, of which the validator says %v", document, text, err)
			}
		}
	}
	for document, texts := range instances {
		check(document, texts)
	}
	for name := range formats {
		check(fmt.Sprintf(`{"type": "string", "format": %q, "maxLength": 40}`, name), nil)
	}
}

func TestNumbersKeepTheirBounds(t *testing.T) {
	decimal := rapid.Custom(func(t *rapid.T) string {
		return strconv.FormatFloat(float64(rapid.IntRange(-1200, 1200).Draw(t, "digits"))/rapid.SampledFrom([]float64{1, 10, 100, 1000}).Draw(t, "scale"), 'f', -1, 64)
	})
	rapid.Check(t, func(r *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(r, "keyword") }
		texts := rapid.SliceOfN(decimal, 30, 30).Draw(r, "numbers")
		document := fmt.Sprintf(`{"type": %q, %q: %s, %q: %s, %q: %s}`, pick("integer", "number"), pick("minimum", "exclusiveMinimum", "low"), texts[0],
			pick("maximum", "exclusiveMaximum", "high"), texts[1], pick("multipleOf", "unit"), pick("3", "0.25", "0.01", "10"))
		e, err := spell(document)
		validate := testgrammar.Validator(t, document)
		if err == nil {
			texts = append(texts, testgrammar.Draw(t, e, 8)...)
		}
		for _, text := range texts {
			if (err == nil && e.Has(text)) != (validate(text) == nil) {
				r.Fatalf("%s is wrong about %s (%v)", document, text, err)
			}
		}
	})
}

func TestWhiteSpaceAndDigitsAreBounded(t *testing.T) {
	e, _ := spell("true")
	for _, text := range []string{"[\n\n1]", "[  1]", "[\n" + strings.Repeat(" ", 41) + "1]", "1 ", strings.Repeat("1", 21)} {
		if e.Has(text) {
			t.Errorf("%q is taken", text)
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	manyChoices := strings.Repeat(`{"anyOf": [{"minLength": 1}, {"maxLength": 9}]},`, 60)
	for document, want := range map[string]string{
		`{"properties": {"a": {"uniqueItems": true}}}`:              `uniqueItems at "#/properties/a"`,
		`{"pattern": "(` + strings.Repeat("ab", 1500) + `){1000}"}`: "too complex",
		`{"contains": {}}`:                                    "contains",
		`{"format": "regex"}`:                                 "format",
		`{"pattern": "(?<=a)b"}`:                              "pattern",
		`{"minProperties": 3}`:                                "minProperties",
		`{"not": {"multipleOf": 2}}`:                          `not at "#": it needs the opposite of multipleOf`,
		`{"$ref": "other.json"}`:                              "not in this schema",
		`{"anyOf": [{"$ref": "#"}]}`:                          "refers to itself",
		`{"type": "text"}`:                                    "no type",
		`{"minItems": -1}`:                                    "minItems",
		`{"maximum": 1e999999999}`:                            "out of range",
		`{"type": "integer", "minimum": 1.2, "maximum": 1.8}`: "no value",
		`{"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}`: "no value",
		`{"allOf": [` + manyChoices + `{}]}`:                                        "too complex",
		`{"type": "integer", "multipleOf": 999999937}`:                              "too complex",
		`{"pattern": "^(aa)*$", "minLength": 2000000000, "maxLength": 2000000000}`:  "too complex",
		strings.Repeat(`{"items":`, 300) + "{}" + strings.Repeat("}", 300):          "nested more than",
		`{"title": "` + strings.Repeat("a", MaxBytes) + `"}`:                        "more than 1048576 bytes",
	} {
		if _, err := spell(document); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gives %v, want %q", document, err, want)
		}
	}
}

func FuzzCompile(f *testing.F) {
	for document, texts := range instances {
		f.Add(document, texts[0])
	}
	f.Fuzz(func(t *testing.T, document, text string) {
		if e, err := spell(document); err == nil && e.Has(text) && text != "null" {
			if _, err := Parse([]byte(text)); err != nil {
				t.Errorf("%q is taken: %v", text, err)
			}
		}
	})
}
