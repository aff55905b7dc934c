package main

import (
	"math"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/text/prompts"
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

func checkDecodingFlags(command *cobra.Command) error {
	return requirePositive(command, "max-new-tokens", "max-length", "num-beams", "repetition-penalty")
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
				warnf("--%s has no effect without --do-sample", name)
			}
		}
	}
	return d
}

// warnOfDecodingKeys returns a function that warns, once for each key, of entries that try to set
// their own decoding.
func warnOfDecodingKeys() func(prompts.Entry) {
	flagOf := map[string]string{"seed": "seed", "max_tokens": "max-new-tokens", "max_completion_tokens": "max-new-tokens", "stop_strings": "stop"}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	addDecodingFlags(flags, new(cleave.Decoding))
	flags.VisitAll(func(flag *pflag.Flag) { flagOf[strings.ReplaceAll(flag.Name, "-", "_")] = flag.Name })
	return func(entry prompts.Entry) {
		for _, key := range entry.OtherKeys {
			name := strings.ReplaceAll(key, "-", "_")
			if flag, ok := flagOf[name]; ok {
				warnf("%s: the key %q is ignored, here and below; --%s sets it for all prompts", entry.Origin, key, flag)
				delete(flagOf, name)
			}
		}
	}
}

// cutByContext reports whether the context, and not a limit of d, ended a completion.
func cutByContext(model *cleave.Model, d cleave.Decoding, c cleave.Completion) bool {
	length := len(c.PromptIDs) + len(c.IDs)
	atOwnLimit := len(c.IDs) == d.MaxNewTokens || d.MaxNewTokens == 0 && length == d.MaxLength
	return c.FinishReason == "length" && length == model.Info().Context && !atOwnLimit
}

// gather keeps of a stream's pieces what cutByContext needs.
func gather(all, piece cleave.Completion) cleave.Completion {
	return cleave.Completion{PromptIDs: piece.PromptIDs, IDs: append(all.IDs, piece.IDs...), FinishReason: piece.FinishReason}
}

func warnOfContext(model *cleave.Model) {
	warnf("the context of %d tokens cut generation short", model.Info().Context)
}
