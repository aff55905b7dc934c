// Command cleave runs Hugging Face language models on any number of CPU ranks.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cleave/cleave"
)

// usageError marks a wrong command line, which exits with status 2.
type usageError struct{ err error }

func (e usageError) Error() string { return e.err.Error() }
func (e usageError) Unwrap() error { return e.err }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "cleave",
		Short:         "Run Hugging Face language models on any number of CPU ranks",
		Example:       `  cleave generate --ranks 2 --max-new-tokens 60 "Once upon a time"`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		name = strings.ReplaceAll(name, "_", "-")
		if name == "model-id" || name == "tokenizer-id" {
			name = strings.TrimSuffix(name, "-id")
		}
		return pflag.NormalizedName(name)
	})
	root.AddCommand(
		newGenerateCommand(),
		newChatCommand(),
		newServeCommand(),
		newScoreCommand(),
		newTokenizeCommand(),
		newPlanCommand(),
		newQuantizeCommand(),
		newBenchCommand(),
		newLaunchCommand(),
		newBindCommand(),
		newReportCommand(),
		newRankCommand(),
	)
	return root
}

// newRankCommand is what the other commands start for each rank but the first.
func newRankCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "rank",
		Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			// Ctrl-C reaches the whole process group, and is rank 0's to handle.
			signal.Ignore(syscall.SIGINT)
			signal.Reset(syscall.SIGTERM)
			return cleave.RunRank()
		},
	}
}

// interruption is the cause of a context that a signal ended.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return i.signal.String() }

// interruptible ends a context at the first signal. A second one kills the process.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		cancel(interruption{(<-signals).(syscall.Signal)})
		signal.Stop(signals)
	}()
	return ctx
}

// joinOptionalValues reads "--do-sample False" as "--do-sample=False". The word would otherwise turn
// the flag on and become a prompt.
func joinOptionalValues(root *cobra.Command, args []string) []string {
	command, _, err := root.Find(args)
	if err != nil || command.Name() == "launch" { // whose arguments belong to another program
		return args
	}
	var joined []string
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return append(joined, args[i:]...)
		}
		joined = append(joined, args[i])
		name, isLong := strings.CutPrefix(args[i], "--")
		if flag := command.Flags().Lookup(name); isLong && flag != nil && flag.NoOptDefVal != "" && i+1 < len(args) {
			if value := strings.ToLower(args[i+1]); value == "true" || value == "false" || value == "never" && flag.Value.Type() == "string" {
				joined[len(joined)-1] += "=" + value
				i++
			}
		}
	}
	return joined
}

func run(ctx context.Context, args []string) (status int) {
	root, parsed := newRootCommand(), false
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups())
		parsed = err == nil
		return cmp.Or(err, deferToLeader(command))
	}
	root.SetArgs(joinOptionalValues(root, args))
	command, err := root.ExecuteContextC(ctx)
	if err == nil || errors.Is(err, cleave.ErrFollower) {
		return 0
	}
	yieldToLeader(ctx)
	if stopped, ok := errors.AsType[interruption](cmp.Or(context.Cause(ctx), err)); ok {
		return 128 + int(stopped.signal)
	}
	if _, wrong := errors.AsType[usageError](err); wrong || !parsed || errors.Is(err, cleave.ErrInvalidOption) {
		fmt.Fprintf(os.Stderr, "cleave: %v (see '%s --help')\n", strings.Join(strings.Fields(err.Error()), " "), command.CommandPath())
		return 2
	}
	fmt.Fprintln(os.Stderr, "cleave:", err)
	return 1
}

func main() {
	// With no processor to spare, the Go runtime wakes another thread during every long kernel call.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2))
	os.Exit(run(interruptible(), os.Args[1:]))
}
