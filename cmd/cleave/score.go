package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/text/prompts"
)

func newScoreCommand() *cobra.Command {
	var (
		flags modelFlags
		input inputFlags
	)
	command := &cobra.Command{
		Use:   "score [TEXT...]",
		Short: "Give the log-probabilities and the perplexity of texts",
		Example: `  cleave score "The sky is blue." "The sky is loud."
  cleave score --whole --input article.txt --json`,
	}
	flags.add(command)
	input.add(command)
	batch, asJSON := addBatchFlag(command), addJSONFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return forEachInput(command, args, &flags, &input, *batch, func(model *cleave.Model) task {
			return func(ctx context.Context, _ int, entry prompts.Entry, print func(string)) error {
				text, _, err := chatFlags{}.request(entry, cleave.Decoding{})
				if err != nil {
					return err
				}
				scores, err := model.Score(ctx, text)
				if err != nil {
					return err
				}
				if *asJSON {
					return printJSON(print, scores)
				}
				print(fmt.Sprintf("perplexity %.4f over %d tokens\n", scores.Perplexity, len(scores.Logprobs)))
				return nil
			}
		})
	}
	return command
}
