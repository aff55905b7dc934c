package main

import (
	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
)

func newQuantizeCommand() *cobra.Command {
	var flags modelFlags
	command := &cobra.Command{
		Use:   "quantize -o DIR",
		Short: "Write a quantized checkpoint in the compressed-tensors format",
		Long: "Write a model and its tokenizer as a compressed-tensors checkpoint, in int4 unless --dtype says int8.\n" +
			"It loads at any rank count. To run a model quantized, --dtype is enough: no earlier step is needed.",
		Example: "  cleave quantize -m openai-community/gpt2 --dtype int8 -o gpt2-int8",
		Args:    cobra.NoArgs,
	}
	flags.add(command)
	dir := command.Flags().StringP("output", "o", "", "a new or empty `folder`")
	_ = command.MarkFlagRequired("output") // the flag exists
	command.RunE = func(command *cobra.Command, _ []string) error {
		options, err := flags.resolve(command)
		if err != nil {
			return err
		}
		defer flags.bars.close()
		return cleave.Quantize(command.Context(), flags.name, *dir, options)
	}
	return command
}
