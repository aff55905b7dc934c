package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/bench"
)

func newBenchCommand() *cobra.Command {
	var (
		flags   modelFlags
		options bench.Options
	)
	command := &cobra.Command{
		Use:   "bench [-- LLAMA-BENCH ARGS...]",
		Short: "Time prefill and decode against the machine's limits",
		Long:  "Time prefill and decode against the machine's limits. A llama-bench command after -- runs in alternating rounds.",
		Example: `  cleave bench --ranks 2 --dtype int4
  cleave bench -m ./tinyllama --random-weights -- llama-bench -m tinyllama.gguf
  cleave bench --ranks 2 --project-threads 48 --project-bandwidth 250`,
	}
	flags.add(command)
	flags.addSpeculation(command, "")
	command.Flags().Lookup("speculate").Usage += " (default off, or auto with a draft model)"
	command.Flags().BoolVar(&flags.options.RandomWeights, "random-weights", false, "read only config.json")
	command.Flags().IntVar(&options.PromptTokens, "prompt-tokens", 0, "tokens of each prompt (default 256, or half a short context)")
	command.Flags().IntVar(&options.NewTokens, "new-tokens", 0, "tokens to decode after it (default 64, or a quarter of a short context)")
	command.Flags().IntVar(&options.BatchSize, "batch-size", 1, "sequences at once")
	command.Flags().IntVar(&options.Rounds, "rounds", 5, "runs to take medians of")
	command.Flags().IntVar(&options.ProjectThreads, "project-threads", 0, "also project the speed for ranks of so many threads each")
	command.Flags().Float64Var(&options.ProjectBandwidth, "project-bandwidth", 0, "also project the speed for ranks of so many GB/s each")
	collectives := command.Flags().Bool("collectives", false, "time all-reduce on each transport, in place of a model")
	command.MarkFlagsMutuallyExclusive("collectives", "project-threads")
	command.MarkFlagsMutuallyExclusive("collectives", "project-bandwidth")
	asJSON := addJSONFlag(command)
	command.RunE = func(command *cobra.Command, peer []string) error {
		if len(peer) > 0 && command.ArgsLenAtDash() != 0 {
			return usagef("unexpected argument %q: a peer's command goes after --", peer[0])
		}
		load, err := flags.resolve(command)
		if err = cmp.Or(err, requirePositive(command, "prompt-tokens", "new-tokens", "batch-size", "rounds", "project-threads", "project-bandwidth")); err != nil {
			return err
		}
		if *collectives {
			return benchCollectives(command.Context(), load, *asJSON)
		}
		// The bars go as soon as the model is loaded, as drawing them would disturb the timing.
		load.Progress = func(task string, done, total int64) {
			if flags.bars.update(task, done, total); task == "loading" && done == total {
				flags.bars.close()
			}
		}
		options.Peer = peer
		result, err := bench.Run(command.Context(), flags.name, load, options)
		if flags.bars.close(); err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(result)
		}
		printBench(result)
		return nil
	}
	return command
}

func benchCollectives(ctx context.Context, load cleave.Options, asJSON bool) error {
	latencies, err := bench.Collectives(ctx, load)
	if err != nil {
		return err
	}
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(map[string]any{"all_reduce": latencies})
	}
	fmt.Printf("fp32 all-reduce on %d ranks, median\n", latencies[0].Ranks)
	for _, l := range latencies {
		fmt.Printf("%-7s %10s %10.1f µs\n", l.Comm, byteCount(int64(l.Bytes)), l.Microseconds)
	}
	return nil
}

func printBench(r bench.Result) {
	fmt.Printf("%s, %s kernels, %d ranks × %d threads, batch of %d\n", r.DType, r.Kernels, r.Ranks, r.Threads, r.BatchSize)
	fmt.Printf("prefill of %d: %.1f tokens/s", r.PromptTokens, r.PrefillTokensPerS)
	if r.PeakOpsPerS > 0 {
		fmt.Printf(", %.0f%% of the arithmetic peak (%.0f Gop/s)", 100*r.PrefillPeakShare, r.PeakOpsPerS/1e9)
	}
	fmt.Println(formatProfile(r.PrefillProfile))
	fmt.Printf("decode of %d: %.1f tokens/s, %.0f%% of the memory bandwidth (%.1f GB/s)%s\n",
		r.NewTokens, r.DecodeTokensPerS, 100*r.DecodeBandwidthShare, r.BandwidthBytesPerS/1e9, formatProfile(r.DecodeProfile))
	if r.GuessedTokens > 0 {
		fmt.Printf("speculation: %d of %d guessed tokens accepted\n", r.AcceptedTokens, r.GuessedTokens)
	}
	if p := r.Projected; p != nil {
		fmt.Printf("projected, not measured, for %d ranks × %d threads at %.4g GB/s a rank\n", r.Ranks, p.Threads, p.BandwidthBytesPerS/1e9)
		fmt.Printf("prefill: %.1f tokens/s, threads %.0f%% busy%s\n", p.PrefillTokensPerS, 100*p.PrefillBusy, formatProfile(p.PrefillProfile))
		fmt.Printf("decode: %.1f tokens/s, %.0f%% of the memory bandwidth%s\n", p.DecodeTokensPerS, 100*p.DecodeBandwidthShare, formatProfile(p.DecodeProfile))
	}
	if p := r.Peer; p != nil {
		const line = "peer's %s: %.1f tokens/s; cleave is %.2f times as fast (%.2f to %.2f)\n"
		fmt.Printf(line, "prefill", p.PrefillTokensPerS, p.PrefillRatio.Median, p.PrefillRatio.Min, p.PrefillRatio.Max)
		fmt.Printf(line, "decode", p.DecodeTokensPerS, p.DecodeRatio.Median, p.DecodeRatio.Min, p.DecodeRatio.Max)
	}
}

// formatProfile starts a new line, if there is a profile.
func formatProfile(shares map[string]float64) string {
	if shares == nil {
		return ""
	}
	var parts []string
	for _, kind := range slices.SortedFunc(maps.Keys(shares), func(a, b string) int { return cmp.Compare(shares[b], shares[a]) }) {
		parts = append(parts, fmt.Sprintf("%s %.1f%%", kind, 100*shares[kind]))
	}
	return "\n  " + strings.Join(parts, ", ")
}
