package jinja

import (
	"encoding/json"
	"flag"
	"maps"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/text/ordered"
)

var casesFile = flag.String("cases", "testdata/generated.json", "what testdata/make.py has written")

// A case is a template and its text, which is nil where Jinja fails.
func generated(t testing.TB) (map[string]any, [][2]*string) {
	file := testmodel.ReadJSON[struct {
		Variables json.RawMessage
		Cases     [][2]*string
	}](t, *casesFile)
	variables, err := ordered.Parse(file.Variables)
	if err != nil {
		t.Fatal(err)
	}
	return maps.Collect(variables.(*ordered.Object).All()), file.Cases
}

func render(source string, variables map[string]any) (string, error) {
	template, err := Compile(source)
	if err != nil {
		return "", err
	}
	return template.Render(variables)
}

func TestGeneratedTemplatesGiveJinjasText(t *testing.T) {
	variables, cases := generated(t)
	refused := 0
	for _, c := range cases {
		got, err := render(*c[0], variables)
		switch want := c[1]; {
		case want == nil && err == nil:
			t.Errorf("%q gives %q, where Jinja fails", *c[0], got)
		case want != nil && err != nil && strings.Contains(err.Error(), "not supported"):
			refused++
		case want != nil && (err != nil || got != *want):
			t.Errorf("%q:\n got %q, %v\nwant %q", *c[0], got, err, *want)
		}
	}
	if refused > len(cases)/200 {
		t.Errorf("%d of %d templates are refused", refused, len(cases))
	}
}

func TestATemplatesWorkIsBounded(t *testing.T) {
	const doubling = "{% set ns = namespace(v='ab') %}{% for _ in range(90) %}{% set ns.v = "
	for source, want := range map[string]string{
		"{{" + strings.Repeat("-", 500) + "1}}":                                              "nested more than",
		strings.Repeat("{% if 1 %}", 500):                                                    "nested more than",
		"{% macro a() %}{{ a() }}{% endmacro %}{{ a() }}":                                    "more than 100 deep",
		"{% set s = 'a' * 30000000 %}{% for _ in range(999) %}{{ s in {} }}{% endfor %}":     "steps",
		"{{ range(10 ** 10) }}":                                                              "more than 100000",
		"{{ 'ab' * 2 ** 62 }}":                                                               "more than",
		"{{ 9 ** 9999999 }}":                                                                 "bits",
		"{{ ([1]" + strings.Repeat("|select", 500) + ")|list }}":                             "chained",
		doubling + "ns.v ~ ns.v %}{% endfor %}":                                              "more than",
		doubling + "[ns.v, ns.v] %}{% endfor %}{{ ns.v == ns.v }}":                           "steps",
		"{% for _ in range(99999) %}{{ 'a' * 99999 }}{% endfor %}":                           "writes more than",
		"{% set l = range(99999) %}{% for _ in l %}{% for _ in l %}{% endfor %}{% endfor %}": "steps",
	} {
		if _, err := render(source, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gives %v, want %q", source, err, want)
		}
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	for source, want := range map[string]string{
		"\n{{ 'a }}":                           "line 2: the tag is not closed",
		"\n\n{% include 'x' %}":                `line 3: the tag "include" is not supported here`,
		"{% if x %}\n":                         `line 1: "endif" is missing`,
		"a\n{{ 1 | wordwrap }}":                `line 2: the filter "wordwrap" is not supported`,
		"{{ [].append(1) }}":                   `line 1: "append" is undefined`,
		"\n{{ raise_exception('No system') }}": "line 2: No system",
	} {
		if _, err := render(source, nil); err == nil || err.Error() != want {
			t.Errorf("%q gives %v, want %s", source, err, want)
		}
	}
}

func FuzzRender(f *testing.F) {
	variables, cases := generated(f)
	for _, c := range cases[:200] {
		f.Add(*c[0])
	}
	f.Fuzz(func(t *testing.T, source string) {
		if _, err := render(source, variables); err != nil && !strings.HasPrefix(err.Error(), "line ") {
			t.Errorf("%v names no line", err)
		}
	})
}
