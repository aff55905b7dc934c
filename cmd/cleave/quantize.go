package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/files/textfile"
)

func newQuantizeCommand() *cobra.Command {
	var flags modelFlags
	command := &cobra.Command{
		Use:   "quantize -o DIR",
		Short: "Write a quantized checkpoint in the compressed-tensors format",
		Long: "Write a model and its tokenizer as a compressed-tensors checkpoint, in int4 unless --dtype says int8.\n" +
			"It loads at any rank count. To run a model quantized, --dtype is enough: no earlier step is needed.",
		Example: "  cleave quantize -m openai-community/gpt2 --dtype int8 -o gpt2-int8\n  cleave quantize --calibrate sample.txt -o smol-int4",
		Args:    cobra.NoArgs,
	}
	flags.add(command)
	dir := command.Flags().StringP("output", "o", "", "a new or empty `folder`")
	_ = command.MarkFlagRequired("output") // the flag exists
	calibration := command.Flags().String("calibrate", "", "choose the codes from the activations on the text in this `file`, of some 8,000 tokens; int4 then has groups of 32")
	command.RunE = func(command *cobra.Command, _ []string) error {
		options, err := flags.resolve(command)
		if err != nil {
			return err
		}
		defer flags.bars.close()
		if !command.Flags().Changed("calibrate") {
			return cleave.Quantize(command.Context(), flags.name, *dir, options)
		}
		const mostBytes = 64 << 20
		text, err := textfile.ReadUTF8(*calibration, mostBytes)
		if err != nil {
			return err
		}
		return cleave.QuantizeCalibrated(command.Context(), flags.name, *dir, strings.ReplaceAll(string(text), "\r\n", "\n"), options)
	}
	return command
}
