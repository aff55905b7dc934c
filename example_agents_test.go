package cleave_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"

	"github.com/cleave/cleave"
)

// openAgent loads the test model with a template that has reasoning and tool calls.
func openAgent() *cleave.Model { return openWithTemplate("testdata/chat/tools.jinja") }

func ExamplePrompt_tools() {
	model := openAgent()
	defer model.Close()

	prompt := cleave.Prompt{
		Messages: []cleave.Message{{Role: "user", Content: "Rain?"}},
		Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "weather", "parameters":
			{"properties": {"city": {"const": "Bern"}}, "required": ["city"]}}}`)},
		ForcedTool: "weather", // a trained model decides for itself
	}
	reply, err := model.Generate(context.Background(), prompt, cleave.Decoding{MaxNewTokens: 200})
	if err != nil {
		log.Fatal(err)
	}
	prompt.Messages = append(prompt.Messages, reply.Message())
	for _, call := range reply.ToolCalls {
		fmt.Println(call.Name, call.Arguments)
		prompt.Messages = append(prompt.Messages, cleave.Message{Role: "tool", ToolCallID: call.ID, Content: "sunny"})
	}
	fmt.Println(reply.FinishReason, "and", len(prompt.Messages), "messages for the next step")
	// Output:
	// weather {"city": "Bern"}
	// tool_calls and 3 messages for the next step
}

func ExampleCompletion_reasoning() {
	model := openAgent()
	defer model.Close()

	reply, err := model.Generate(context.Background(), cleave.Prompt{
		Messages:          []cleave.Message{{Role: "user", Content: "Is 91 prime?"}},
		TemplateVariables: map[string]any{"enable_thinking": true},
	}, cleave.Decoding{MaxNewTokens: 8, IgnoreEOS: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d tokens of reasoning, and the content %q\n", reply.ReasoningTokens, reply.Content)
	// Output: 8 tokens of reasoning, and the content ""
}

func ExampleDecoding_jsonSchema() {
	model := openTiny()
	defer model.Close()

	schema := json.RawMessage(`{"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}`)
	completion, err := model.Generate(context.Background(), cleave.Prompt{Text: "once"}, cleave.Decoding{MaxNewTokens: 200, JSONSchema: schema})
	if err != nil {
		log.Fatal(err)
	}
	var answers []bool
	err = json.Unmarshal([]byte(completion.Text), &answers)
	fmt.Println(len(answers), err)
	// Output: 2 <nil>
}

func ExampleDecoding_filterLogits() {
	model := openTiny()
	defer model.Close()

	countUp := func(ids []int, logits []float32) {
		for id := range logits {
			if id != 10+len(ids) {
				logits[id] = float32(math.Inf(-1))
			}
		}
	}
	completion, err := model.Generate(context.Background(), cleave.Prompt{Text: "once"}, cleave.Decoding{MaxNewTokens: 3, FilterLogits: countUp})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(completion.IDs)
	// Output: [10 11 12]
}

func ExampleTokenizer_Render() {
	model := openAgent()
	defer model.Close()

	tokenizer, err := model.Tokenizer()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tokenizer.Render(cleave.Prompt{Messages: []cleave.Message{{Role: "user", Content: "Hello"}}}))
	// Output:
	// user: Hello
	// assistant:<think></think> <nil>
}
