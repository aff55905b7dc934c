package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cleave/cleave"
)

func addDecodingFlags(flags *pflag.FlagSet, d *cleave.Decoding) {
	flags.IntVar(&d.MaxNewTokens, "max-new-tokens", d.MaxNewTokens, "most tokens to generate (20 unless the model says)")
	flags.IntVar(&d.MaxLength, "max-length", d.MaxLength, "most tokens with the prompt's")
	flags.IntVar(&d.MinNewTokens, "min-new-tokens", d.MinNewTokens, "tokens to generate before EOS is allowed")
	flags.StringArrayVar(&d.Stop, "stop", d.Stop, "end at this `string`; repeatable")
	flags.BoolVar(&d.IgnoreEOS, "ignore-eos", d.IgnoreEOS, "treat EOS as an ordinary token")
	flags.BoolVar(&d.DoSample, "do-sample", d.DoSample, "draw tokens at random")
	flags.Float64Var(&d.Temperature, "temperature", d.Temperature, "divides the logits when sampling; 0 is greedy")
	flags.IntVar(&d.TopK, "top-k", d.TopK, "sample among this many best tokens; 0 is all (50 unless the model says)")
	flags.Float64Var(&d.TopP, "top-p", d.TopP, "sample among the best tokens that reach this probability")
	flags.Float64Var(&d.MinP, "min-p", d.MinP, "sample among tokens at least this fraction as likely as the best")
	flags.Float64Var(&d.RepetitionPenalty, "repetition-penalty", d.RepetitionPenalty, "above 1, discourages tokens already seen")
	flags.IntVar(&d.NoRepeatNGramSize, "no-repeat-ngram-size", d.NoRepeatNGramSize, "never repeat this many tokens in a row")
	flags.IntVar(&d.NumBeams, "num-beams", d.NumBeams, "width of a beam search")
	flags.Float64Var(&d.LengthPenalty, "length-penalty", d.LengthPenalty, "power of its length that divides a beam's score (1 unless the model says)")
	flags.StringVar(&d.EarlyStopping, "early-stopping", d.EarlyStopping, "when a beam search ends: true, false or never")
	flags.Lookup("early-stopping").NoOptDefVal = "true"
}

// overlay sets on the model's defaults the decoding flags that the user gave.
func overlay(d cleave.Decoding, given *pflag.FlagSet, stop []string) cleave.Decoding {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	addDecodingFlags(flags, &d)
	given.Visit(func(flag *pflag.Flag) {
		if target := flags.Lookup(flag.Name); target != nil {
			_ = target.Value.Set(flag.Value.String()) // it has been parsed once
		}
	})
	if given.Changed("stop") {
		d.Stop = stop
	}
	if given.Changed("max-length") && !given.Changed("max-new-tokens") {
		d.MaxNewTokens = 0
	}
	if given.Changed("top-p") && d.TopP == 0 { // as in transformers, the best token alone
		d.TopP = math.SmallestNonzeroFloat64
	}
	if !d.DoSample && !given.Changed("do-sample") && d.Temperature != 0 {
		for _, name := range []string{"temperature", "top-k", "top-p", "min-p"} {
			if given.Changed(name) {
				fmt.Fprintf(os.Stderr, "cleave: warning: --%s has no effect without --do-sample\n", name)
			}
		}
	}
	return d
}

func newGenerateCommand() *cobra.Command {
	var (
		flags  modelFlags
		input  inputFlags
		parsed cleave.Decoding
	)
	command := &cobra.Command{
		Use:   "generate [PROMPT...]",
		Short: "Continue prompts and stream the text",
		Long:  "Continue prompts and stream the text. Decoding follows the model's generation_config.json, and flags win over it.",
		Example: `  cleave generate --ranks 2 --max-new-tokens 60 "Once upon a time"
  cleave generate -m openai-community/gpt2 --num-beams 4 --input prompts.txt --json`,
	}
	flags.add(command)
	flags.addChatTemplate(command)
	input.add(command)
	chat := command.Flags().Bool("chat", false, "take each prompt as a user's message, in the model's chat template")
	system := addSystemFlag(command)
	command.MarkFlagsMutuallyExclusive("chat", "ids")
	addDecodingFlags(command.Flags(), &parsed)
	seed := command.Flags().Uint64("seed", 0, "seed of the first prompt; each next prompt has the next (default random)")
	batch, asJSON := addBatchFlag(command), addJSONFlag(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		if err := requirePositive(command, "max-new-tokens", "max-length", "num-beams", "repetition-penalty"); err != nil {
			return err
		}
		if !*chat && (*system != "" || flags.options.ChatTemplate != "") {
			return usagef("--system and --chat-template need --chat")
		}
		return forEachInput(command, args, &flags, &input, *batch, func(model *cleave.Model) task {
			decoding := overlay(model.Defaults(), command.Flags(), parsed.Stop)
			return func(ctx context.Context, index int, prompt cleave.Prompt, print func(string)) error {
				decoding := decoding
				if command.Flags().Changed("seed") {
					decoding.Seed = new(*seed + uint64(index))
				}
				if *chat {
					if prompt.IDs != nil {
						return errors.New("--chat takes text, not token ids")
					}
					prompt = cleave.Prompt{Messages: append(opening(*system), cleave.Message{Role: "user", Content: prompt.Text})}
				}
				if !*asJSON {
					return stream(ctx, model, prompt, decoding, print)
				}
				completion, err := model.Generate(ctx, prompt, decoding)
				if err != nil {
					return err
				}
				return printJSON(print, completion)
			}
		})
	}
	return command
}

// stream prints a completion's text, or its ids for a model without a tokenizer. A terminal also
// gets the prompt.
func stream(ctx context.Context, model *cleave.Model, prompt cleave.Prompt, decoding cleave.Decoding, print func(string)) error {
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
			return err
		}
		if started = true; noTokenizer != nil {
			print(lead + joinIDs(piece.IDs))
			lead = ","
		} else {
			print(lead + piece.Text)
			lead = ""
		}
	}
	return nil
}
