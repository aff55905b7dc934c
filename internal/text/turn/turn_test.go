package turn

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/cleave/cleave/internal/testkit/testgrammar"
	"github.com/cleave/cleave/internal/text/ordered"
)

const (
	parameters = `{"type": "object", "properties": {"days": {"type": "integer", "maximum": 9, "minimum": 0},
		"near": {"$ref": "#/$defs/point"}, "text": {"type": "string", "maxLength": 12}}, "required": ["text"], "additionalProperties": false,
		"$defs": {"point": {"type": "object", "properties": {"on": {"type": "array", "items": {"type": ["boolean", "null"]}}}, "additionalProperties": false}}}`
	// The first call's text has white space at both ends, and the second's looks like a number.
	first, second = `{"days": 3, "near": {"on": [true, null]}, "text": "\t\"é\"}\n"}`, `{"text": "644"}`
	raw           = "\t\"é\"}\n"
)

func tools(t *testing.T) []Tool {
	schema, err := ordered.Parse([]byte(parameters))
	if err != nil {
		t.Fatal(err)
	}
	return []Tool{{Name: "note"}, {Name: "note_down", Parameters: schema}}
}

// The key of each family stands for its template. A reply has both calls, or the first in a format with only one.
var replies = map[string]string{
	"<|channel|><|call|>": `<|channel|>commentary to=functions.note_down <|constrain|>json<|message|>` + first,
	"<|tool_call>": `<|tool_call>call:note_down{days:3,near:{on:[true,null]},text:<|"|>` + raw + `<|"|>}<tool_call|>` +
		`<|tool_call>call:note_down{text:<|"|>644<|"|>}<tool_call|>`,
	"<|tool_calls_section_begin|>": `<|tool_calls_section_begin|><|tool_call_begin|>functions.note_down:0<|tool_call_argument_begin|>` + first +
		`<|tool_call_end|><|tool_call_begin|>functions.note_down:1<|tool_call_argument_begin|>` + second + `<|tool_call_end|><|tool_calls_section_end|>`,
	"<｜tool▁calls▁begin｜>```json": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>note_down\n```json\n" + first +
		"\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>note_down\n```json\n" + second + "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
	"<｜tool▁calls▁begin｜>": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>note_down<｜tool▁sep｜>" + first +
		"<｜tool▁call▁end｜><｜tool▁call▁begin｜>note_down<｜tool▁sep｜>" + second + "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
	"<|im_start|>List of tools: ": `<|tool_call_start|>[note_down(days=3, near={'on': [True, None]}, text='\t"é"}\n'), note_down(text="644")]<|tool_call_end|>`,
	"<tool_call><arg_key>": "<tool_call>note_down\n<arg_key>days</arg_key>\n<arg_value>3</arg_value>\n<arg_key>near</arg_key><arg_value>{\"on\": [true, null]}</arg_value>" +
		"<arg_key>text</arg_key><arg_value>" + raw + "</arg_value>\n</tool_call>\n<tool_call>note_down<arg_key>text</arg_key><arg_value>644</arg_value></tool_call>",
	"<tool_call><function=": "<tool_call>\n<function=note_down>\n<parameter=days>\n3\n</parameter>\n<parameter=near>\n{'on': [True, None]}\n</parameter>\n<parameter=text>\n" +
		raw + "\n</parameter>\n</function>\n</tool_call>\n<function=note_down>\n<parameter=text>\n644\n</parameter>\n</function>\n</tool_call>",
	"<tool_call>": "<tool_call>\n" + `{"name": "note_down", "arguments": ` + first + "}\n</tool_call>\n<tool_call>" +
		`{"name":"note_down","arguments":` + second + "}</tool_call>",
	"[TOOL_CALLS][ARGS]":                `[TOOL_CALLS]note_down[ARGS]` + first + `[TOOL_CALLS]note_down[CALL_ID]abcdefghi[ARGS]` + second,
	"[TOOL_CALLS]":                      `[TOOL_CALLS] [{"name": "note_down", "arguments": ` + first + `}, {"name": "note_down", "arguments": ` + second + `}]`,
	"<|tool_call|>":                     `<|tool_call|>[{"name": "note_down", "arguments": ` + first + `}, {"name": "note_down", "arguments": ` + second + `}]`,
	`<|start_header_id|>"parameters": `: `<|python_tag|>{"name": "note_down", "parameters": ` + first + `}`,
}

type result struct {
	reasoning, content string
	calls              []string
}

// parse requires the same result for a text in one piece and for one character at a time.
func parse(t *testing.T, r Request, text string, cutOff bool) result {
	t.Helper()
	var results [2]result
	for i, pieces := range [][]string{{text}, strings.Split(text, "")} {
		p := NewParser(&r, func(marker string) bool { return strings.Contains(marker, "|") })
		add := func(part Part) {
			results[i].reasoning, results[i].content = results[i].reasoning+part.Reasoning, results[i].content+part.Content
			for _, call := range part.Calls {
				results[i].calls = append(results[i].calls, call.Name+call.Arguments)
			}
		}
		for _, piece := range pieces {
			add(p.Push(piece))
		}
		add(p.Finish(cutOff))
	}
	if !reflect.DeepEqual(results[0], results[1]) {
		t.Errorf("%q gives %q whole and %q in pieces", text, results[0], results[1])
	}
	return results[0]
}

func TestEachFormatIsReadAndEnforced(t *testing.T) {
	found := map[*callFormat]bool{}
	for template, reply := range replies {
		r := Request{Format: Find(template), Tools: tools(t), Choice: MustCall}
		want := result{calls: []string{"note_down" + first, "note_down" + second}}
		if found[r.calls] = true; r.calls.single {
			want.calls = want.calls[:1]
		}
		if got := parse(t, r, reply, false); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q", template, got)
		}
		for end := range reply {
			if got := parse(t, r, reply[:end], true); len(got.calls) == len(want.calls) || len(got.calls) == 1 && got.calls[0] != want.calls[0] {
				t.Errorf("%q gives %q", reply[:end], got)
			}
		}
		e, err := r.Grammar()
		if err != nil || !e.Has(reply) || e.Has(strings.Replace(reply, "3", "13", 1)) {
			t.Fatalf("%s: the grammar is wrong (%v)", template, err)
		}
		validate := testgrammar.Validator(t, parameters)
		r.reasoning = nil // which would seldom end
		e, _ = r.Grammar()
		for _, text := range testgrammar.Draw(t, e, 40) {
			got := parse(t, r, text, false)
			for _, call := range got.calls {
				if arguments, ok := strings.CutPrefix(call, "note_down"); ok && validate(arguments) != nil || !ok && call != "note{}" {
					t.Errorf("%q gives the call %s", text, call)
				}
			}
			if got.calls == nil || got.content != "" {
				t.Errorf("%q gives %q", text, got)
			}
		}
	}
	if len(found) != len(callFormats) {
		t.Errorf("%d of %d formats have a reply", len(found), len(callFormats))
	}
}

func TestRepliesAreTakenApart(t *testing.T) {
	const qwen, xml, harmony, llama = "<think><tool_call>", "<tool_call><function=", "<|channel|><|call|>", `<|start_header_id|>"parameters": `
	const call = `<tool_call>{"name": "note"}</tool_call>`
	called := []string{"note{}"}
	for _, c := range []struct {
		template, prompt, text string
		cutOff                 bool
		want                   result
	}{
		{qwen, "", "<think>\na <b\n</think>\n\n  x <think> <tool", false, result{"a <b", "  x <think> <tool", nil}},
		{qwen, "a<think>\n", call + "</think>Yes. \n" + call + "\n", false, result{call, "Yes.", called}},
		{qwen, "<think>\n\n</think>\n\n", "No.\n", false, result{"", "No.\n", nil}},
		{qwen, "", "<think>a</think>\n<think>\nb</think>c", false, result{"a\nb", "c", nil}},
		{qwen, "", "<think>cut </thi", true, result{"cut </thi", "", nil}},
		{qwen, "", `So. <tool_call>{"name": "note", "arguments": {"a": "b`, true, result{"", "So.", nil}},
		{qwen, "", `<tool_call>{"name": "note", "arguments": {]}</tool_call>`, false, result{"", `{"name": "note", "arguments": {]}`, nil}},
		{qwen, "", `<tool_call>{"name": "other"}</tool_call>`, false, result{"", `{"name": "other"}`, nil}},
		{qwen, "", `<tool_call>{"name": "note", "days": 1}</tool_call>`, false, result{"", `{"name": "note", "days": 1}`, nil}},
		{qwen, "", `<tool_call>{"arguments": "{\"days\": \"3\", \"text\": 4}", "name": "note_down"}</tool_call>`, false, result{calls: []string{`note_down{"days": 3, "text": "4"}`}}},
		{qwen, "", `<tool_call>{"name": "note_down", "arguments": {"text": "</tool_call>"}}</tool_call>`, false, result{calls: []string{`note_down{"text": "</tool_call>"}`}}},
		{xml, "", "<function=note_down><parameter=text>a</parameter>b</parameter></function></tool_call>", false, result{calls: []string{`note_down{"text": "a</parameter>b"}`}}},
		{xml, "", "<function=note_down>\n<parameter=text>\na\n<parameter=days>\n1\n</parameter></function></tool_call>", false,
			result{content: "<function=note_down>\n<parameter=text>\na\n<parameter=days>\n1\n"}},
		{xml, "", "Write <function=f> here", false, result{content: "Write <function=f> here"}},
		{harmony, "", "<|channel|>commentary to=browser.search json<|message|>{}", false, result{content: "{}"}},
		{"<|im_start|>List of tools: ", "", "<|tool_call_start|>[note(a='x', $größe='y')]<|tool_call_end|>", false, result{calls: []string{`note{"a": "x", "$größe": "y"}`}}},
		{llama, "", `{"name": "Ann", "age": 3}`, false, result{"", `{"name": "Ann", "age": 3}`, nil}},
		{llama, "", `{"name": "Ann", "ag`, true, result{"", `{"name": "Ann", "ag`, nil}},
		{llama, "", `Say {"name": "note", "parameters": {}}`, false, result{"", `Say {"name": "note", "parameters": {}}`, nil}},
		{harmony, "", "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Go to it.", false, result{"Hm.", "Go to it.", nil}},
		{harmony, "", "<|channel|>commentary<|message|>Now.<|end|><|start|>assistant to=functions.note<|channel|>commentary json<|message|>{}", false, result{"", "Now.", called}},
		{"<|channel><|tool_call>", "", "<|channel>thought\nHm.\n<channel|>Yes.", false, result{"Hm.", "Yes.", nil}},
		{"[THINK][TOOL_CALLS][ARGS]", "", "[THINK]Hm.[/THINK]See [TO DO].[TOOL_CALLS]note[ARGS]{}", false, result{"Hm.", "See [TO DO].", called}},
		{"<|im_start|>List of tools: ", "", "<|tool_call_start|>[note_down(text='a['b']\n\\n', days=1)]<|tool_call_end|>", false, result{calls: []string{`note_down{"text": "a['b']\n\\n", "days": 1}`}}},
	} {
		if got := parse(t, Request{Format: Find(c.template), Tools: tools(t), Prompt: c.prompt}, c.text, c.cutOff); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q:\n got %q\nwant %q", c.text, got, c.want)
		}
	}
}

func TestPlainChatAndJSONKeepTheirText(t *testing.T) {
	for text, r := range map[string]Request{
		"\n <think>a</think><tool_call> \n": {Format: Find("<tool_call>")},
		`["<tool_call>", "</tool_call>"]`:   {Format: Find("<think><tool_call>"), Tools: tools(t), Schema: true},
		"\n<think>":                         {Format: Find("<think>"), Continues: true, Begun: "So"},
	} {
		if got := parse(t, r, text, false); !reflect.DeepEqual(got, result{content: text}) {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

func TestAGrammarFollowsTheRequest(t *testing.T) {
	call := func(days int) string {
		return fmt.Sprintf(`<tool_call>{"name": "note_down", "arguments": {"days": %d, "text": ""}}</tool_call>`, days)
	}
	qwen, number, strict := Find("<think><tool_call>"), ordered.NewObject("type", "integer"), tools(t)
	strict[1].Strict = true
	for name, c := range map[string]struct {
		Request
		in, out []string
	}{
		"a schema":         {Request{Format: qwen, Schema: number}, []string{"1", "<think>a {</think>\n\n1"}, []string{"a", "<think>1", call(1)}},
		"open reasoning":   {Request{Format: qwen, Schema: number, Prompt: "<think>\n"}, []string{"a</think>1"}, []string{"1"}},
		"closed reasoning": {Request{Format: qwen, Schema: number, Prompt: "</think>"}, []string{"1"}, []string{"<think></think>1"}},
		"channels": {Request{Format: Find("<|channel|>"), Schema: number},
			[]string{"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>1"}, []string{"1"}},
		"no channel for calls": {Request{Format: Find("<|channel|><|call|>"), Tools: strict, Choice: MustNotCall},
			[]string{"<|channel|>final<|message|>a"}, []string{"<|channel|>commentary to=functions&note<|message|>"}},
		"a schema and tools": {Request{Format: qwen, Schema: number, Tools: tools(t)}, []string{"1", call(10)}, []string{"a"}},
		"strict":             {Request{Format: qwen, Tools: strict}, []string{"", "a" + call(1) + "b" + call(2)}, []string{"a" + call(10), "<tool_call>"}},
		"none":               {Request{Format: qwen, Tools: strict, Choice: MustNotCall}, []string{"a <tool"}, []string{call(1)}},
		"one call":           {Request{Format: qwen, Tools: strict, Choice: MustCall, Single: true}, []string{call(1)}, []string{"", "a", call(1) + call(1)}},
	} {
		e, err := c.Grammar()
		if err != nil {
			t.Fatal(err)
		}
		for i, text := range append(c.in, c.out...) {
			if e.Has(text) != (i < len(c.in)) {
				t.Errorf("%s is wrong about %q", name, text)
			}
		}
	}
}

func TestAnEnforcedCallIsReadAsValid(t *testing.T) {
	const document = `{"type": "object", "additionalProperties": {"anyOf": [{"enum": ["1", "[1]", 2]}, {"type": "array", "items": {"const": "</arg_value>"}}]}}`
	parameters, _ := ordered.Parse([]byte(document))
	validate := testgrammar.Validator(t, document)
	r := Request{Format: Find("<tool_call><arg_key>"), Tools: []Tool{{Name: "f", Parameters: parameters}}, Choice: MustCall, Single: true}
	e, err := r.Grammar()
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range testgrammar.Draw(t, e, 60) {
		if got := parse(t, r, text, false); len(got.calls) != 1 || validate(got.calls[0][1:]) != nil {
			t.Errorf("%q gives %q", text, got)
		}
	}
	r.Format = Find(`<|start_header_id|>"parameters": `)
	if got := parse(t, r, "\u00a0"+`{"name": "f", "parameters": {"a": 3}}`, false); got.calls != nil {
		t.Errorf("got %q", got)
	}
}

func TestAllToolsShareOneLimitOfWork(t *testing.T) {
	r := Request{Format: Find("<tool_call><function="), Choice: MustCall}
	for i := range 300 {
		text := ordered.NewObject("type", "string", "pattern", "a.{11}$")
		r.Tools = append(r.Tools, Tool{Name: fmt.Sprint(i), Parameters: ordered.NewObject("properties", ordered.NewObject("a", text))})
	}
	if _, err := r.Grammar(); err == nil || !strings.Contains(err.Error(), "too complex") {
		t.Errorf("got %v", err)
	}
}

func TestCallsGoBackIntoTheContentWhereATemplateNeedsThem(t *testing.T) {
	for _, template := range []string{"<tool_call>", "<|tool_call|>", "<|im_start|>List of tools: "} {
		r := Request{Format: Find(template), Tools: tools(t)}
		calls := NewParser(&r, func(string) bool { return false }).Push(replies[template]).Calls
		want := result{content: "So.", calls: []string{"note_down" + first, "note_down" + second}}
		if got := parse(t, r, r.Restore("So.", calls), false); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q", template, got)
		}
		if Find(template+"tool_calls").Restore("", calls) != "" || r.Restore("", []Call{{ID: "other", Name: "note", Arguments: "{}"}}) != "" {
			t.Errorf("%s: a content is changed without need", template)
		}
	}
}
