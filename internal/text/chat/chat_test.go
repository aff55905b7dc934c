package chat

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/text/ordered"
	"github.com/cleave/cleave/internal/text/turn"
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
		template, err := load(t.TempDir(), filepath.Join("testdata/templates", c.Template), expected.Tokens)
		if err != nil {
			t.Error(err)
			continue
		}
		got, _, err := template.Render(Conversation{Messages: c.Messages, Ending: map[bool]Ending{true: OpenReply, false: Closed}[c.Open]})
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
		"a string":         {map[string]string{config: `{"chat_template": "{{ unk_token }}"}`}, "?"},
		"a list":           {map[string]string{config: `{"chat_template": [{"name": "default", "template": "a"}, {"name": "rag", "template": "b"}]}`}, "a"},
		"the file wins":    {map[string]string{config: `{"chat_template": "a"}`, File: "b\r\nc\r\n"}, "b\nc"},
		"none":             {map[string]string{config: `{"chat_template": null}`}, "error: " + ErrNoTemplate.Error()},
		"a number":         {map[string]string{config: `{"chat_template": 1}`}, "error: want a string"},
		"an unclosed tag":  {map[string]string{File: "\n{{ 'a }}"}, "error: " + File + ": chat template: line 2: the tag"},
		"an empty file":    {map[string]string{File: ""}, "error: " + File + ": chat template: it has 0 bytes"},
		"Latin-1":          {map[string]string{File: "\ncaf\xe9"}, "error: " + File + ": line 2 is not UTF-8"},
		"a long string":    {map[string]string{config: `{"chat_template": "` + strings.Repeat("a", maxTemplateBytes+1) + `"}`}, "error: want 1 to"},
		"many macro calls": {map[string]string{File: "{% macro a() %}a{% endmacro %}{% for _ in range(200) %}{{ a() }}{% endfor %}"}, strings.Repeat("a", 200)},
		"ranges":           {map[string]string{File: "{{ range(2) | join }}{{ range(5, 0, -2) | join }}"}, "01531"},
		"a wrong type":     {map[string]string{File: "{{ 'a' | trim(1) }}"}, "error: "},
	} {
		t.Run(name, func(t *testing.T) {
			dir, got := t.TempDir(), ""
			for name, text := range c.files {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			template, err := load(dir, "", map[string]string{"unk_token": "?"})
			if err == nil {
				got, _, err = template.Render(Conversation{Messages: []Message{{Role: "user"}}})
			}
			if part, fails := strings.CutPrefix(c.want, "error: "); fails && (err == nil || !strings.Contains(err.Error(), part)) || !fails && got != c.want {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
	if _, err := load(t.TempDir(), "absent.jinja", nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing override gives %v", err)
	}
}

func load(dir, override string, tokens map[string]string) (*Template, error) {
	return Load(func() (Sources, error) { return Read(dir) }, override, tokens)
}

var history = []Message{
	{Role: "user", Content: "Call it."},
	{Role: "assistant", Reasoning: "I will.", Calls: []turn.Call{{ID: "1", Name: "f", Arguments: `{"z": "<é>", "a": [1.0, null]}`}}},
	{Role: "tool", Content: "done", CallID: "1"},
}

func TestAgentsConversationsFollowTransformers(t *testing.T) {
	expected := testmodel.ReadJSON[struct{ Tokens, Agent map[string]string }](t, "testdata/expected.json")
	template, err := load(t.TempDir(), "testdata/agent.jinja", expected.Tokens)
	if err != nil {
		t.Fatal(err)
	}
	tool, _ := ordered.Parse([]byte(`{"function": {"name": "f", "parameters": {"z": {"default": 20.0}, "a": 9007199254740993}}, "type": "function"}`))
	begun := []Message{history[0], {Role: "assistant", Content: "It is "}}
	for name, c := range map[string]Conversation{
		"calls":                 {Messages: history, Tools: []any{tool}, Variables: map[string]any{"eos_token": "!"}},
		"continued":             {Messages: begun, Ending: Continued},
		"continued and trimmed": {Messages: begun, Ending: Continued, Variables: map[string]any{"trims": true}},
	} {
		if got, _, err := template.Render(c); err != nil || got != expected.Agent[name] {
			t.Errorf("%s:\n got %q, %v\nwant %q", name, got, err, expected.Agent[name])
		}
	}
}

func TestATemplateGetsTheHistoryInAFormThatItTakes(t *testing.T) {
	messages := append(slices.Clone(history), Message{Role: "user", Content: "Go on."})
	messages[1].Content = "Now."
	for want, s := range map[string]Sources{
		"done\n\nGo on.":                  {Usual: "{{ raise_exception('alternate') if messages[3] else messages[2].content }}"},
		"for tools":                       {Usual: "usual", ForTools: "for tools"},
		`f{"z": "<é>", "a": [1.0, null]}`: {Usual: "{{ 'f' + messages[1].tool_calls[0].function.arguments }}"},
		"I will.\nNow.":                   {Usual: "{{ raise_exception('both') if messages[1].content else messages[1].thinking }}"},
	} {
		template, err := Load(func() (Sources, error) { return s, nil }, "", nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, _, err := template.Render(Conversation{Messages: messages, Tools: []any{1}}); got != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}
