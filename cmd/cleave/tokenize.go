package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/text/prompts"
)

func newTokenizeCommand() *cobra.Command {
	var (
		flags modelFlags
		input inputFlags
		chat  chatFlags
	)
	command := &cobra.Command{
		Use:   "tokenize [TEXT...]",
		Short: "Turn text into token ids, without reading weights",
		Example: `  cleave tokenize -m openai-community/gpt2 "Hello, world"
  cleave tokenize -m openai-community/gpt2 --ids 15496,11,995`,
	}
	flags.addSource(command)
	flags.addChatTemplate(command)
	input.add(command)
	chat.add(command)
	asJSON := addJSONFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := chat.check(flags.options.ChatTemplate, input, args); err != nil {
			return err
		}
		options, err := flags.resolve(command)
		if err != nil {
			return err
		}
		inputs, err := input.open(args)
		if err != nil {
			return err
		}
		tokenizer, err := cleave.OpenTokenizer(command.Context(), flags.name, options)
		if flags.bars.close(); err != nil {
			return err
		}
		return runInOrder(command.Context(), inputs, runtime.NumCPU(), func(_ context.Context, _ int, entry prompts.Entry, print func(string)) error {
			prompt, _, err := chat.request(entry, cleave.Decoding{})
			ids := prompt.IDs
			if err == nil && prompt.Messages != nil {
				ids, err = tokenizer.EncodeChat(prompt)
			} else if err == nil && ids == nil {
				ids, err = tokenizer.Encode(prompt.Text)
			}
			if err != nil {
				return err
			}
			if at := slices.IndexFunc(prompt.IDs, func(id int) bool { return id < 0 || id >= tokenizer.Size() }); at >= 0 {
				return fmt.Errorf("token id %d is outside the tokenizer's vocabulary of %d", ids[at], tokenizer.Size())
			}
			switch {
			case *asJSON:
				return printJSON(print, map[string]any{"ids": append([]int{}, ids...), "text": tokenizer.Decode(ids)})
			case prompt.IDs != nil:
				print(tokenizer.Decode(ids) + "\n")
			default:
				print(joinIDs(ids) + "\n")
			}
			return nil
		})
	}
	return command
}
