// Package turn knows how each family of models writes reasoning and tool calls. From the same data it reads a
// reply, and makes the grammar that holds a reply to a schema or to a call.
package turn

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cleave/cleave/internal/text/grammar"
)

// A pattern is a regular expression in which a marker, such as <|call|> or [ARGS], stands for itself, and ~ for
// a little white space.
type pattern string

// How the arguments of a call are written.
type notation int

const (
	asJSON notation = iota
	// inEnvelope has the name and the arguments in one JSON object.
	inEnvelope
	// asGemma is JSON with bare keys, and strings between two of gemmaQuote.
	asGemma
	// asPython has the named arguments of a Python call.
	asPython
	// asTags has each key and each value between markers. Only the schema tells a string from a number.
	asTags
)

const gemmaQuote = `<|"|>`

// A callFormat is: open NAME middle ARGUMENTS, then any more calls after next, and then end.
type callFormat struct {
	// signs are all in a template of this format. One may have alternatives, with " or " between them.
	signs                   []string
	open, middle, next, end pattern
	notation                notation
	// asTags and asPython have pairs of key KEY value VALUE. asTags has padding around a value, and then valueEnd.
	key, value        pattern
	padding, valueEnd string
	// argumentsKey is what an envelope calls them.
	argumentsKey string
	// unmarked has calls only at the start of a reply, where this follows open.
	unmarked pattern
	// single has one call a turn, and stop is a token that ends a turn with calls.
	single bool
	stop   string
	// numbered ids are functions.NAME:N, which the model writes and expects back.
	numbered bool
	// written is the text before, between and after calls, for the families whose templates may not write them.
	written [3]string
}

// callFormats are tried in order.
var callFormats = []*callFormat{
	{ // gpt-oss
		signs: []string{"<|channel|>", "<|call|>"}, single: true, stop: "<|call|>",
		open:   `(<|channel|>(commentary|analysis))? to=functions\.`,
		middle: `(<|channel|>(commentary|analysis))? ?(<|constrain|> ?)?(json|code)?<|message|>`,
	},
	{ // Gemma 4
		signs: []string{"<|tool_call>"}, open: `<|tool_call>call:`, end: `<tool_call|>`, notation: asGemma, stop: "<|tool_response>",
	},
	{ // Kimi K2
		signs: []string{"<|tool_calls_section_begin|>"}, numbered: true,
		open:   `<|tool_calls_section_begin|>~<|tool_call_begin|>~(functions\.)?`,
		middle: `:\d{1,6}~<|tool_call_argument_begin|>`,
		next:   `~<|tool_call_end|>~<|tool_call_begin|>~(functions\.)?`, end: `~<|tool_call_end|>~<|tool_calls_section_end|>`,
	},
	{ // DeepSeek V3 and R1
		signs: []string{"<｜tool▁calls▁begin｜>", "```json"},
		open:  `<｜tool▁calls▁begin｜>~<｜tool▁call▁begin｜>function<｜tool▁sep｜>`, middle: "\n```json",
		next: "~```~<｜tool▁call▁end｜>~<｜tool▁call▁begin｜>function<｜tool▁sep｜>", end: "~```~<｜tool▁call▁end｜>~<｜tool▁calls▁end｜>",
	},
	{ // DeepSeek V3.1
		signs: []string{"<｜tool▁calls▁begin｜>"},
		open:  `<｜tool▁calls▁begin｜>~<｜tool▁call▁begin｜>`, middle: `<｜tool▁sep｜>`,
		next: `~<｜tool▁call▁end｜>~<｜tool▁call▁begin｜>`, end: `~<｜tool▁call▁end｜>~<｜tool▁calls▁end｜>`,
	},
	{ // LFM2
		signs: []string{"<|tool_call_start|> or List of tools: ", "<|im_start|>"}, notation: asPython,
		open: `<|tool_call_start|>~\[~`, middle: `\(~`, value: `~=~`, next: `~\)~,~`, end: `~\)~\]~<|tool_call_end|>`,
		written: [3]string{"<|tool_call_start|>[", ", ", "]<|tool_call_end|>"},
	},
	{ // GLM
		signs: []string{"<tool_call>", "<arg_key>"}, open: `<tool_call>~`, end: `~</tool_call>`, stop: "<|observation|>",
		notation: asTags, key: `~<arg_key>`, value: `</arg_key>~<arg_value>`, valueEnd: "</arg_value>",
	},
	{ // Qwen3-Coder, Qwen3.5 and Nemotron 3, which at times leave out the first marker
		signs: []string{"<tool_call>", "<function="}, open: `(<tool_call>~)?<function=`, middle: `>`, end: `~</function>~</tool_call>`,
		notation: asTags, key: `~<parameter=`, value: `>`, padding: "\n", valueEnd: "</parameter>",
	},
	{ // Hermes, Qwen2.5, Qwen3, Granite 4 and SmolLM3
		signs: []string{"<tool_call>"}, open: `<tool_call>~`, end: `~</tool_call>`, notation: inEnvelope, argumentsKey: "arguments",
		written: [3]string{"<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"},
	},
	{ // Mistral
		signs: []string{"[TOOL_CALLS]", "[ARGS]"}, open: `[TOOL_CALLS]`, middle: `([CALL_ID]\w{9})?[ARGS]`,
	},
	{ // Mistral before 2025
		signs: []string{"[TOOL_CALLS]"}, open: `[TOOL_CALLS]~\[~`, next: `~,~`, end: `~\]`, notation: inEnvelope, argumentsKey: "arguments",
	},
	{ // Granite 3
		signs: []string{"<|tool_call|>"}, open: `<|tool_call|>~\[~`, next: `~,~`, end: `~\]`, notation: inEnvelope, argumentsKey: "arguments",
		written: [3]string{"<|tool_call|>[", ", ", "]"},
	},
	{ // Llama 3
		signs: []string{"<|start_header_id|>", `"parameters": `}, single: true, stop: "<|eom_id|>",
		open: `(<|python_tag|>~|;~)?`, unmarked: `\{~"(name|type|parameters)"`, notation: inEnvelope, argumentsKey: "parameters",
	},
}

type reasoningFormat struct {
	sign        string
	open, close pattern
	// Where all of a turn is in messages, header comes between two of them, and answer before the content.
	// other is the heading of a message that is neither, and no call.
	header, answer, other pattern
}

var reasoningFormats = []*reasoningFormat{
	{
		sign: "<|channel|>", open: `<|channel|>analysis<|message|>`, close: `<|end|>`,
		header: `<|start|>assistant`, answer: `<|channel|>(final|commentary)( ?<|constrain|> ?(json|JSON))?<|message|>`,
		other: `(<|channel|>\w{1,16})? to=[^\s<]{1,200}(<|channel|>\w{1,16})? ?(<|constrain|> ?)?\w{0,16}<|message|>`,
	},
	{sign: "<|channel>", open: `<|channel>thought`, close: `<channel|>`},
	{sign: "[THINK]", open: `[THINK]`, close: `[/THINK]`},
	{sign: "think>", open: `<think>`, close: `</think>`},
}

// A Format is how one template's model writes a turn. Either part may be nil.
type Format struct {
	calls     *callFormat
	reasoning *reasoningFormat
	// callsInContent marks a template that shows the model its earlier calls only if the content has them.
	callsInContent bool
}

// Find goes by the text of a template, as a fine-tune may have another family's.
func Find(template string) (f Format) {
	lacks := func(sign string) bool {
		return !slices.ContainsFunc(strings.Split(sign, " or "), func(text string) bool { return strings.Contains(template, text) })
	}
	if at := slices.IndexFunc(callFormats, func(c *callFormat) bool { return !slices.ContainsFunc(c.signs, lacks) }); at >= 0 {
		f.calls, f.callsInContent = callFormats[at], lacks("tool_calls") && callFormats[at].written[0] != ""
	}
	if at := slices.IndexFunc(reasoningFormats, func(r *reasoningFormat) bool { return !lacks(r.sign) }); at >= 0 {
		f.reasoning = reasoningFormats[at]
	}
	return f
}

// HasCalls reports whether the format of tool calls is known.
func (f Format) HasCalls() bool { return f.calls != nil }

var markerPattern = regexp.MustCompile(`</?[^<>()\s=]+>|<\w+=|\[/?[A-Z_]{4,}\]`)

func markersIn(patterns ...pattern) (markers []string) {
	for _, p := range patterns {
		markers = append(markers, markerPattern.FindAllString(string(p), -1)...)
	}
	return markers
}

func (c *callFormat) markers() []string {
	markers := markersIn(c.open, c.middle, c.next, c.end, c.key, c.value, pattern(c.valueEnd))
	if c.notation == asGemma {
		markers = append(markers, gemmaQuote)
	}
	return markers
}

// trigger is where a call is known to begin.
func (c *callFormat) trigger() pattern {
	return pattern(strings.TrimSuffix(string(c.open), "~")) + c.unmarked
}

var languages sync.Map

func (p pattern) language() *grammar.Language {
	known, ok := languages.Load(p)
	if !ok {
		source := strings.ReplaceAll(markerPattern.ReplaceAllStringFunc(string(p), regexp.QuoteMeta), "~", `[ \t\r\n]{0,8}`)
		known, _ = languages.LoadOrStore(p, grammar.Must(source))
	}
	return known.(*grammar.Language)
}
