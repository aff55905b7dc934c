package chat

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestTemplatesFollowTransformers(t *testing.T) {
	expected := testmodel.ReadJSON[struct {
		Tokens map[string]string
		Cases  []struct {
			Template, Text, Error string
			Messages              []Message
			Open                  bool
		}
	}](t, "testdata/expected.json")
	for _, c := range expected.Cases {
		template, err := Load(t.TempDir(), filepath.Join("testdata/templates", c.Template), expected.Tokens)
		if err != nil {
			t.Error(err)
			continue
		}
		got, err := template.Render(c.Messages, c.Open)
		if got != c.Text || (err != nil) != (c.Error != "") || err != nil && !strings.Contains(err.Error(), c.Error) {
			t.Errorf("%s:\n got %q, %v\nwant %q, %s", c.Template, got, err, c.Text, c.Error)
		}
	}
}

func TestLoad(t *testing.T) {
	const config = "tokenizer_config.json"
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"a string":          {map[string]string{config: `{"chat_template": "{{ unk_token }}"}`}, "?"},
		"a list":            {map[string]string{config: `{"chat_template": [{"name": "default", "template": "a"}, {"name": "rag", "template": "b"}]}`}, "a"},
		"the file wins":     {map[string]string{config: `{"chat_template": "a"}`, File: "b\r\nc\r\n"}, "b\nc"},
		"none":              {map[string]string{config: `{"chat_template": null}`}, "error: " + ErrNoTemplate.Error()},
		"a number":          {map[string]string{config: `{"chat_template": 1}`}, "error: want a string"},
		"an unclosed tag":   {map[string]string{File: "\n{{ 'a }}"}, "error: " + File + ": chat template: the tag on line 2"},
		"an empty file":     {map[string]string{File: ""}, "error: " + File + ": chat template: it has 0 bytes"},
		"Latin-1":           {map[string]string{File: "\ncaf\xe9"}, "error: " + File + ": line 2 is not UTF-8"},
		"a long string":     {map[string]string{config: `{"chat_template": "` + strings.Repeat("a", maxTemplateBytes+1) + `"}`}, "error: want 1 to"},
		"deep brackets":     {map[string]string{File: "{{" + strings.Repeat("([", 51) + strings.Repeat("])", 51) + "}}"}, "error: more than 100 deep"},
		"endless recursion": {map[string]string{File: "{% macro a() %}{{ a() }}{% endmacro %}{{ a() }}"}, "error: more than 100 deep"},
		"many macro calls":  {map[string]string{File: "{% macro a() %}a{% endmacro %}{% for _ in range(200) %}{{ a() }}{% endfor %}"}, strings.Repeat("a", 200)},
		"ranges":            {map[string]string{File: "{{ (range(2) + range(1, 3) + range(5, 0, -2)) | join }}"}, "0112531"},
		"a vast range":      {map[string]string{File: "{{ range(10 ** 10) }}"}, "error: more than 100000"},
		"a wrong type":      {map[string]string{File: "{{ 'a' | trim(1) }}"}, "error: "},
	} {
		t.Run(name, func(t *testing.T) {
			dir, got := t.TempDir(), ""
			for name, text := range c.files {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			template, err := Load(dir, "", map[string]string{"unk_token": "?"})
			if err == nil {
				got, err = template.Render([]Message{{Role: "user"}}, true)
			}
			if part, fails := strings.CutPrefix(c.want, "error: "); fails && (err == nil || !strings.Contains(err.Error(), part)) || !fails && got != c.want {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
	if _, err := Load(t.TempDir(), "absent.jinja", nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing override gives %v", err)
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add("a\n  {%- if x +%} {{ '}}' | trim -}}\n{# c #}{% raw %}{{{% endraw %}")
	f.Fuzz(func(t *testing.T, source string) {
		rewritten, _, err := rewrite(source)
		if lines := strings.Count(strings.TrimSuffix(newlines.Replace(source), "\n"), "\n"); err == nil && strings.Count(rewritten, "\n") != lines {
			t.Errorf("%q has other lines than %q", rewritten, source)
		}
	})
}
