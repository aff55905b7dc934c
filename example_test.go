package cleave_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/cleave/cleave"
)

// openTiny loads a test model with random weights, whose text is nonsense.
func openTiny() *cleave.Model { return openWithTemplate("testdata/chat/template.jinja") }

func openWithTemplate(path string) *cleave.Model {
	model, err := cleave.Open(context.Background(), "testdata/conformance/models/llama-gqa", cleave.Options{
		Tokenizer:    "internal/text/tokenizer/testdata/tiny",
		ChatTemplate: path,
	})
	if err != nil {
		log.Fatal(err)
	}
	return model
}

func ExampleOpen() {
	// A Hub id, such as cleave.DefaultModel, works in place of the folder.
	model, err := cleave.Open(context.Background(), "testdata/conformance/models/llama-gqa", cleave.Options{Ranks: 2, DType: "fp32"})
	if errors.Is(err, cleave.ErrFollower) {
		return // under a launcher, this rank has done its part
	} else if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	info := model.Info()
	fmt.Println(info.Ranks, "ranks,", info.DType+",", "a context of", info.Context)
	// Output: 2 ranks, fp32, a context of 256
}

func ExampleModel_Generate() {
	model := openTiny()
	defer model.Close()

	decoding := model.Defaults()
	decoding.MaxNewTokens, decoding.IgnoreEOS = 8, true
	completion, err := model.Generate(context.Background(), cleave.Prompt{Text: "once upon a time"}, decoding)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(completion.IDs), "tokens, ended by", completion.FinishReason)
	// Output: 8 tokens, ended by length
}

func ExampleModel_Stream() {
	model := openTiny()
	defer model.Close()

	tokens := 0
	for piece, err := range model.Stream(context.Background(), cleave.Prompt{Text: "once"}, cleave.Decoding{MaxNewTokens: 30, IgnoreEOS: true}) {
		if err != nil {
			log.Fatal(err)
		}
		tokens += len(piece.IDs) // piece.Text is ready to print; a break would cancel the request
	}
	fmt.Println(tokens, "tokens")
	// Output: 30 tokens
}

func ExampleModel_Generate_chat() {
	model := openTiny()
	defer model.Close()

	messages := []cleave.Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "hello"}}
	reply, err := model.Generate(context.Background(), cleave.Prompt{Messages: messages}, cleave.Decoding{MaxNewTokens: 50})
	if err != nil {
		log.Fatal(err)
	}
	// To go on, append reply.Text as the assistant's message. This is what the model read:
	tokenizer, err := model.Tokenizer()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tokenizer.Decode(reply.PromptIDs))
	// Output:
	// system: Be brief.<|endoftext|>
	// user: hello<|endoftext|>
	// assistant:
}

func ExampleModel_Score() {
	model := openTiny()
	defer model.Close()

	scores, err := model.Score(context.Background(), cleave.Prompt{Text: "once upon a time"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(scores.IDs)-len(scores.Logprobs), "token has no log-probability: the first")
	// Output: 1 token has no log-probability: the first
}

func ExampleModel_Close() {
	model := openTiny()
	model.Close()

	_, err := model.Generate(context.Background(), cleave.Prompt{Text: "once"}, cleave.Decoding{})
	fmt.Println(errors.Is(err, cleave.ErrClosed))
	// Output: true
}
