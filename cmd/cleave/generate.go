package main

import (
	"context"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/server"
	"github.com/cleave/cleave/internal/text/prompts"
)

func newGenerateCommand() *cobra.Command {
	var (
		flags  modelFlags
		input  inputFlags
		chat   chatFlags
		parsed cleave.Decoding
	)
	command := &cobra.Command{
		Use:   "generate [PROMPT...]",
		Short: "Continue prompts and stream the text",
		Long:  "Continue prompts and stream the text. Decoding follows the model's generation_config.json, and flags win over it.",
		Example: `  cleave generate --ranks 2 --max-new-tokens 60 "Once upon a time"
  cleave generate -m openai-community/gpt2 --num-beams 4 --input prompts.txt --json
  cleave generate --chat --do-sample --temperature 0.7 --seed 1 "Why is the sky blue?"`,
	}
	flags.add(command)
	flags.addSpeculation(command, "auto")
	flags.addChatTemplate(command)
	input.add(command)
	input.inspect = warnOfDecodingKeys()
	chat.add(command)
	readSchema := addSchemaFlag(command)
	addDecodingFlags(command.Flags(), &parsed)
	seed := command.Flags().Uint64("seed", 0, "seed of the first prompt; each next prompt has the next (default random)")
	batch, asJSON := addBatchFlag(command), addJSONFlag(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		if err := checkDecodingFlags(command); err != nil {
			return err
		}
		if err := chat.check(flags.options.ChatTemplate, input, args); err != nil {
			return err
		}
		schema, err := readSchema()
		if err != nil {
			return err
		}
		return forEachInput(command, args, &flags, &input, *batch, func(model *cleave.Model) task {
			decoding := overlay(model.Defaults(), command.Flags(), parsed.Stop)
			decoding.JSONSchema = schema
			warnOnce := sync.OnceFunc(func() { warnOfContext(model) })
			return func(ctx context.Context, index int, entry prompts.Entry, print func(string)) error {
				decoding := decoding
				if command.Flags().Changed("seed") {
					decoding.Seed = new(*seed + uint64(index))
				}
				// The usual 20 tokens would cut most of these short.
				if (schema != nil || entry.Chat != nil) && decoding.MaxNewTokens == 0 && !command.Flags().Changed("max-length") {
					decoding.MaxNewTokens = server.ReplyTokens(model)
				}
				prompt, decoding, err := chat.request(entry, decoding)
				if err != nil {
					return err
				}
				complete := printText
				if *asJSON {
					complete = printCompletion
				}
				completion, err := complete(ctx, model, prompt, decoding, print)
				if cutByContext(model, decoding, completion) {
					warnOnce()
				}
				return err
			}
		})
	}
	return command
}

func printCompletion(ctx context.Context, model *cleave.Model, prompt cleave.Prompt, decoding cleave.Decoding, print func(string)) (cleave.Completion, error) {
	decoding.CountSteps = true
	completion, err := model.Generate(ctx, prompt, decoding)
	if err == nil {
		err = printJSON(print, completion)
	}
	return completion, err
}

// printText streams a completion's text, or its ids for a model without a tokenizer. A terminal also
// gets the prompt. It returns the gathered pieces.
func printText(ctx context.Context, model *cleave.Model, prompt cleave.Prompt, decoding cleave.Decoding, print func(string)) (all cleave.Completion, _ error) {
	_, noTokenizer := model.Tokenizer()
	lead, started := "", false
	if isTerminal(os.Stdout) {
		lead = prompt.Text
	}
	defer func() {
		if started {
			print("\n")
		}
	}()
	for piece, err := range model.Stream(ctx, prompt, decoding) {
		if err != nil {
			return all, err
		}
		all = gather(all, piece)
		if started = true; noTokenizer != nil {
			print(lead + joinIDs(piece.IDs))
			lead = ","
		} else if prompt.Messages != nil && decoding.JSONSchema != nil {
			print(piece.Content) // so that the output is the JSON alone
		} else {
			print(lead + piece.Text)
			lead = ""
		}
	}
	return all, nil
}
